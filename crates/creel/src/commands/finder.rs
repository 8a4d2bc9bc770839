//! Finds a job and its story: on this machine, or from a gateway on the nodes of a cluster.

use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use creel_daemon::admin::{self, Request};
use creel_history::story::{Id, Story};
use creel_history::{Journals, applications};
use creel_linux::user::own_name;
use creel_settings::Sources;

use super::arguments::DirArg;
use crate::fleet::{self, FEW, Fleet, Pages, SLOW};

/// How a user names a job.
#[derive(Clone, Debug)]
pub enum Wanted {
    Id(Id),
    Name(String),
}

impl FromStr for Wanted {
    type Err = creel_model::InvalidId;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let rests =
            ["container_e", "container_", "application_", "job_"].map(|it| text.strip_prefix(it));
        match rests.into_iter().flatten().any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        {
            true => text.parse().map(Self::Id),
            false => Ok(Self::Name(text.to_owned())),
        }
    }
}

#[derive(clap::Args)]
pub struct Finder {
    #[command(flatten)]
    pub dir: DirArg,
    #[command(flatten)]
    pub sources: Sources,
    /// Asks the node at this web address, in place of this machine. May repeat
    #[arg(long = "node", value_name = "HOST:PORT")]
    nodes: Vec<String>,
}

impl Finder {
    /// Without `wanted`, it is the last job: on a cluster, the caller's own.
    pub fn find(&self, wanted: Option<&Wanted>) -> Result<(Id, Story)> {
        let dir = self.dir.path()?;
        let (id, story, place) = if !self.nodes.is_empty() {
            let Some(&Wanted::Id(id)) = wanted else { anyhow::bail!("--node needs an id") };
            let pages = Pages::new(&self.sources.load(&dir)?, &self.nodes)?;
            (id, fleet::block_on(ask_nodes(&pages, &self.nodes, id))?, "those nodes".to_owned())
        } else if fleet::is_named(&self.sources) {
            let settings = self.sources.load(&dir)?;
            fleet::block_on(async {
                let fleet = Fleet::list(&settings).await?;
                let (id, nodes) = (in_cluster(&fleet, wanted).await?, fleet.addresses());
                let mut story = ask_nodes(&fleet.pages, &nodes, id).await?;
                let listed = fleet.application(id.application()).await;
                listed.into_iter().for_each(|it| story.heading.merge(it.heading()));
                Ok((id, story, format!("the cluster's {} nodes", nodes.len())))
            })?
        } else {
            let mut journals = history(&dir);
            let id = in_history(&journals, wanted).with_context(|| dir.display().to_string())?;
            (
                id,
                Story::read(&mut journals, id)?,
                format!("{}; for a cluster, give --conf", dir.display()),
            )
        };
        ensure!(!story.is_empty(), "there is no record of {id} in {place}");
        Ok((id, story))
    }
}

pub fn history(dir: &Path) -> Journals {
    // A running daemon holds its latest samples in memory. Without one, all is on disk.
    let _: Result<()> = admin::ask(dir, &Request::FlushHistory);
    Journals::new(creel_history::folder(dir))
}

pub fn in_history(journals: &Journals, wanted: Option<&Wanted>) -> Result<Id> {
    let found = match wanted {
        Some(Wanted::Id(id)) => return Ok(*id),
        Some(Wanted::Name(name)) => applications::named(journals, name)?
            .with_context(|| format!("no job here is named {name:?}; for a cluster, give --conf")),
        None => {
            applications::last(journals)?.context("no job has run here; for a cluster, give --conf")
        }
    };
    found.map(Id::Application)
}

pub async fn in_cluster(fleet: &Fleet, wanted: Option<&Wanted>) -> Result<Id> {
    let name = match wanted {
        Some(Wanted::Id(id)) => return Ok(*id),
        Some(Wanted::Name(name)) => Some(name),
        None => None,
    };
    let user = std::env::var("HADOOP_USER_NAME").unwrap_or_else(|_| own_name());
    let all = fleet.applications().await?.into_iter();
    let found = all.filter(|it| name.map_or(it.user == user, |name| it.name == *name));
    let found =
        found.max_by_key(|it| (it.user == user, it.started_time)).with_context(|| match name {
            Some(name) => format!("the ResourceManager knows no job named {name:?}"),
            None => format!("the ResourceManager knows no job of {user}"),
        })?;
    Ok(found.id.parse()?)
}

async fn ask_nodes(pages: &Pages, nodes: &[String], id: Id) -> Result<Story> {
    let (mut story, mut failures, path) =
        (Story::default(), Vec::new(), format!("/api/stories/{id}"));
    let ask = async |node: &String| pages.get::<Story>(node, &path, SLOW).await;
    fleet::ask_all(nodes, FEW, ask, |node, answer| match answer {
        Ok(mut part) => {
            part.containers.values_mut().for_each(|it| it.node = Some(node.clone()));
            story.merge(part);
        }
        Err(error) if fleet::is_missing_page(&error) => {}
        Err(error) => failures.push(format!("{error:#}")),
    })
    .await;
    ensure!(
        failures.is_empty() || failures.len() < nodes.len(),
        "no node answered: {}",
        failures[0]
    );
    fleet::name_silent(&failures, nodes.len());
    Ok(story)
}
