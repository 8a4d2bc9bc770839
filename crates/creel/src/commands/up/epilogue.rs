//! What `creel up -- CMD` says when its command has ended.

use std::path::Path;

use anyhow::Result;
use creel_history::story::{Id, Story};
use creel_history::{History, Journals, explanation};
use creel_model::ApplicationId;
use creel_model::events::scheduler::SchedulerEvent;

use crate::output;

const MAX_APPLICATIONS: usize = 3;

/// The exit counts for the last of the `submitted`, since a script went on after the others. Blocks.
pub fn tell(history: &History, dir: &Path, submitted: &[ApplicationId], code: u8) -> Result<()> {
    let Some(&application) = submitted.last() else { return Ok(()) };
    history.record(&SchedulerEvent::CommandEnded { application, code }.into());
    history.flush();
    let mut journals = Journals::new(creel_history::folder(dir));
    for id in &submitted[submitted.len().saturating_sub(MAX_APPLICATIONS)..] {
        let story = Story::read(&mut journals, Id::Application(*id))?;
        let mut lines = explanation::summary(&story);
        lines.push(format!("For more: creel explain {id} --dir {}", dir.display()));
        lines.iter().for_each(|line| output::remark(&output::harmless(line)));
    }
    Ok(())
}
