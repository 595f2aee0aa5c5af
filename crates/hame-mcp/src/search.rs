//! Ranks tools against a query, by BM25 over their names, descriptions and parameters.

use std::collections::HashMap;

use hame_core::message::ToolSpec;

/// How quickly repeats of a word stop counting, and how much a long text is discounted: the usual values.
const K1: f32 = 1.2;
const B: f32 = 0.75;
/// A word of the name counts as this many of the description.
const NAME_WEIGHT: f32 = 3.0;
const PARAMETER_WEIGHT: f32 = 0.5;
/// Words that would otherwise unlock tools that have nothing to do with the query.
const FILLER: [&str; 16] =
    ["a", "an", "and", "for", "from", "i", "in", "is", "it", "my", "of", "on", "or", "the", "to", "with"];

/// An inverted index of tools.
#[derive(Debug, Default)]
pub struct Index {
    postings: HashMap<String, Vec<(usize, f32)>>,
    lengths: Vec<f32>,
    names: HashMap<String, usize>,
}

impl Index {
    /// Indexes tools, which [`Index::search`] then refers to by position.
    pub fn new<'a>(tools: impl IntoIterator<Item = &'a ToolSpec>) -> Self {
        let mut index = Self::default();
        for (at, tool) in tools.into_iter().enumerate() {
            let mut counts = HashMap::<String, f32>::new();
            let mut count =
                |text: &str, weight| terms(text).for_each(|term| *counts.entry(term).or_default() += weight);
            count(&tool.name, NAME_WEIGHT);
            count(&tool.description, 1.0);
            for (name, schema) in tool.parameters["properties"].as_object().into_iter().flatten() {
                count(name, PARAMETER_WEIGHT);
                count(schema["description"].as_str().unwrap_or_default(), PARAMETER_WEIGHT);
            }
            index.names.insert(tool.name.clone(), at);
            index.lengths.push(counts.values().sum());
            for (term, count) in counts {
                index.postings.entry(term).or_default().push((at, count));
            }
        }
        index
    }

    /// The best `limit` tools that share a word with `query`. One that it names in full comes first.
    pub fn search(&self, query: &str, limit: usize) -> Vec<usize> {
        let total = self.lengths.len() as f32;
        let average = self.lengths.iter().sum::<f32>() / total;
        let mut scores = vec![0.0_f32; self.lengths.len()];
        let mut wanted: Vec<_> = terms(query).collect();
        wanted.sort_unstable();
        wanted.dedup();
        for postings in wanted.iter().filter_map(|term| self.postings.get(term)) {
            let holders = postings.len() as f32;
            let rarity = (1.0 + (total - holders + 0.5) / (holders + 0.5)).ln();
            for &(at, count) in postings {
                scores[at] += rarity * count * (K1 + 1.0) / (count + K1 * (1.0 - B + B * self.lengths[at] / average));
            }
        }
        for &at in query.split([' ', ',', '`', '"']).filter_map(|word| self.names.get(word)) {
            scores[at] = f32::INFINITY;
        }
        let mut found: Vec<_> = (0..scores.len()).filter(|&at| scores[at] > 0.0).collect();
        found.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        found.truncate(limit);
        found
    }
}

/// Words, split at punctuation and at camel case. Scripts without spaces give a term a character.
fn terms(text: &str) -> impl Iterator<Item = String> {
    let unspaced = |character| matches!(character, '\u{E00}'..='\u{EFF}' | '\u{3040}'..='\u{9FFF}');
    let mut words = vec![String::new()];
    let mut previous = ' ';
    for character in text.chars() {
        let camel = previous.is_lowercase() && character.is_uppercase();
        if previous.is_alphanumeric()
            && (!character.is_alphanumeric() || camel || unspaced(character) || unspaced(previous))
        {
            words.push(String::new());
        }
        if let Some(word) = words.last_mut().filter(|_| character.is_alphanumeric()) {
            word.extend(character.to_lowercase());
        }
        previous = character;
    }
    words.into_iter().filter(|word| !word.is_empty() && !FILLER.contains(&word.as_str())).map(stem)
}

/// Enough of English endings that "creating issues" finds `create_issue`.
fn stem(mut word: String) -> String {
    for endings in [&["ies", "s"][..], &["ing", "ied", "ed", "ion"], &["e", "y"]] {
        let ending = endings.iter().find(|&ending| word.ends_with(ending) && word.len() >= ending.len() + 3);
        if let Some(ending) = ending.filter(|_| !word.ends_with("ss")) {
            word.truncate(word.len() - ending.len());
        }
    }
    word
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_tool_that_a_query_means_comes_first() {
        let tools = [
            ("gh__list_issues", "Lists the issues of a repository, open and closed."),
            ("gh__createIssue", "Opens a new one."),
            ("pay__refund", "Gives a customer their money back."),
            ("fs__list_directory", "Shows a folder."),
            ("cn__weather", "查询城市天气"),
        ]
        .map(|(name, description)| ToolSpec::new(name, description, json!({})));
        let index = Index::new(&tools);
        for (query, best) in [
            ("creating issues", Some(1)),
            ("refunded payments", Some(2)),
            ("directories", Some(3)),
            ("天气", Some(4)),
            ("open closed repository `pay__refund`", Some(2)),
            ("a submarine", None),
            ("", None),
        ] {
            assert_eq!(index.search(query, 10).first().copied(), best, "{query}");
        }
        assert_eq!(index.search("list issue", 2).len(), 2);
        assert!(Index::new([]).search("anything", 10).is_empty());
    }
}
