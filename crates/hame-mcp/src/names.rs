//! Gives each tool a name that every provider takes.

const LONGEST: usize = 64;
const HASH: usize = 8;

/// `SERVER__TOOL` where that is legal and no other server could spell it; otherwise its legal part and a hash.
///
/// It depends on the two names alone, so it stays the same whatever other tools come and go.
pub fn offered_name(server: &str, tool: &str) -> String {
    let is_legal = |character: char| character.is_ascii_alphanumeric() || matches!(character, '_' | '-');
    let plain = format!("{server}__{tool}");
    // Else a server `a` could take the name of `a__b`'s tool `c`, by offering `b__c`.
    let splits_one_way = !server.contains("__") && !server.ends_with('_');
    if splits_one_way && plain.len() <= LONGEST && plain.chars().all(is_legal) {
        return plain;
    }
    let hash = blake3::hash(format!("{}:{plain}", server.len()).as_bytes()).to_hex();
    let stem: String = plain.chars().map(|c| if is_legal(c) { c } else { '_' }).take(LONGEST - HASH - 1).collect();
    format!("{stem}_{}", &hash[..HASH])
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn a_legal_name_is_left_alone() {
        assert_eq!(offered_name("github", "list-issues_2"), "github__list-issues_2");
    }

    #[test]
    fn any_two_tools_get_legal_and_different_names() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = |longest| -> String {
            (0..random.usize(1..longest)).map(|_| random.choice(['a', '_', '_', '.', 'é', ' ']).unwrap()).collect()
        };
        let mut seen = HashMap::new();
        for longest in [4, 90].repeat(2000) {
            let pair = (word(5), word(longest));
            let name = offered_name(&pair.0, &pair.1);
            assert!(
                name.len() <= 64 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'),
                "{name}"
            );
            assert_eq!(*seen.entry(name).or_insert_with(|| pair.clone()), pair);
        }
    }
}
