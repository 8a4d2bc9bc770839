//! `creel explain`.

use anyhow::Result;
use creel_history::advice::after::{self, Advice};
use creel_history::story::Story;
use creel_history::{diagnosis, explanation};
use serde::Serialize;

use super::finder::{Finder, Wanted};
use crate::output;

/// Tells what happened to a container or an application, and what to change
///
/// It reads this machine's history, also after the daemon has stopped. With --conf it asks every
/// node of that cluster instead, so it works from a gateway machine.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  creel explain
  creel explain container_1700000000000_0001_01_000002
  creel explain application_1700000000000_0001 --conf /etc/hadoop/conf")]
pub struct Args {
    /// A container's or an application's id, a job_ id or a job's name [default: the last job]
    #[arg(value_name = "ID")]
    wanted: Option<Wanted>,
    #[command(flatten)]
    finder: Finder,
    /// Prints the records as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    /// The lines that lead the explanation.
    diagnosis: Vec<String>,
    advice: Vec<Advice>,
    #[serde(flatten)]
    story: Story,
}

pub fn execute(args: Args) -> Result<()> {
    let (_, story) = args.finder.find(args.wanted.as_ref())?;
    if args.json {
        let advice = after::advise(&story);
        return output::print_json(&Report {
            diagnosis: diagnosis::lines(&story),
            advice,
            story: story.without_briefs(),
        });
    }
    output::print(&output::harmless(&explanation::explain(&story)))
}
