//! Keeps the mark that stands for a secret from being written in the secret's place.

use std::collections::{HashMap, VecDeque};

use anyhow::bail;

use crate::Context;
use crate::text::clip;
use crate::text::redact::MARK;

/// `new`, which the model wrote, with the real line for each that it saw redacted in `real` and left as it was.
///
/// `shown` is `real` after redaction. Both are empty for a new file.
pub(super) fn unredact(context: &Context, real: &str, shown: &str, new: &str) -> anyhow::Result<String> {
    if !new.contains(MARK) {
        return Ok(new.into());
    }
    if real.lines().count() != shown.lines().count() {
        bail!(
            "the file holds a secret of several lines, which you see as {MARK}, and that mark would take its place; \
             nothing was changed. Change the other lines with edit_file"
        );
    }
    let mut originals: HashMap<&str, VecDeque<&str>> = HashMap::new();
    for (real, shown) in real.lines().zip(shown.lines()).filter(|(_, shown)| shown.contains(MARK)) {
        originals.entry(shown).or_default().push_back(real);
    }
    // Lines that look the same and are not can only be told apart by their order.
    for (shown, reals) in originals.iter().filter(|(_, reals)| reals.iter().any(|real| *real != reals[0])) {
        let kept = new.lines().filter(|line| line == shown).count();
        if kept != 0 && kept != reals.len() {
            bail!(
                "several lines look like {:?} and hide different secrets; nothing was changed. Keep all or none",
                clip(shown, 200)
            );
        }
    }

    let mut out = String::with_capacity(new.len());
    for whole in new.split_inclusive('\n') {
        let line = whole.lines().next().unwrap_or_default();
        match originals.get_mut(line) {
            Some(reals) => {
                out.push_str(reals[0]);
                out.push_str(&whole[line.len()..]);
                reals.rotate_left(1);
            }
            None if line.contains(MARK) && (real != shown || context.scope.secrets.overwritten_by(line).is_some()) => {
                bail!(
                    "in {:?}, {MARK} stands for a secret that you cannot see, and writing it would lose the value; nothing \
                 was changed. Leave such a line exactly as it is, change the text beside the mark with edit_file, \
                 or copy the line with the shell",
                    clip(line, 200)
                )
            }
            None => out.push_str(whole),
        }
    }
    Ok(out)
}
