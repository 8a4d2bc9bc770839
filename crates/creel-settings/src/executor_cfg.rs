//! `container-executor.cfg`: `key=value` lines, `#` comments and `[sections]`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use creel_model::settings::Authors;

use super::{Assignment, Property};

/// Each key in a section repeats its name.
const MAX_SECTION_BYTES: usize = 255;

pub(super) fn parse(text: &str, path: &Path, authors: &Authors) -> Result<Vec<Assignment>> {
    let mut assignments = Vec::new();
    let mut section = None;
    for (indented, number) in text.lines().zip(1..) {
        let line = indented.split('#').next().unwrap_or_default().trim();
        if line.is_empty() {
            continue;
        }
        if let Some(name) = line.strip_prefix('[').and_then(|line| line.strip_suffix(']')) {
            ensure!(
                name.len() <= MAX_SECTION_BYTES,
                "{}:{number}: a section's name may have {MAX_SECTION_BYTES} bytes",
                path.display()
            );
            section = Some(name.trim());
            continue;
        }
        let (key, value) = line
            .split_once('=')
            .with_context(|| format!("{}:{number}: expected key=value", path.display()))?;
        let key = key.trim();
        // A section holds the indented lines after it, and those whose keys have no meaning outside.
        let is_within = indented.starts_with([' ', '\t']) || key == "module.enabled";
        let key = match section.filter(|_| is_within).map(|section| format!("{section}.")) {
            Some(prefix) if !key.starts_with(&prefix) => prefix + key,
            _ => key.to_owned(),
        };
        section = section.filter(|section| key.starts_with(section));
        if !value.is_empty() {
            assignments.push(Assignment::new(
                Property::new(key, value.trim()),
                path,
                number,
                authors,
            ));
        }
    }
    Ok(assignments)
}
