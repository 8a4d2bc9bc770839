//! The node's file systems that need the site's Hadoop client.

use anyhow::Result;
use creel_fs::{FileSystems, split_url};
use creel_linux::user::User;
use creel_model::Settings;
use creel_model::settings::keys::aggregation as keys;

use super::machine::{Finding, Outcome};

/// With `launch`, the client runs as the daemon's `account` and asks each of them.
pub(super) fn inspect(
    settings: &Settings,
    account: Option<&User>,
    launch: bool,
) -> Result<Vec<Finding>> {
    let all = FileSystems::of_daemon(settings)?;
    let mut urls = vec![settings.get(&keys::DEFAULT_FS)?];
    urls.extend(settings.get(&keys::ENABLED)?.then_some(settings.get(&keys::REMOTE_DIR)?));
    urls.retain(|url| {
        let (scheme, authority, path) = split_url(url);
        !all.is_native(scheme, authority, path)
    });
    let finding = |url: &String| {
        let reached = launch.then(|| creel_yarn::aggregation::reach(&all, url, account));
        let (outcome, detail) = match reached {
            None => {
                (Outcome::Ok, format!("{url} needs the site's Hadoop client, which --launch tries"))
            }
            Some(Ok(())) => (Outcome::Ok, format!("{url} answers the site's Hadoop client")),
            Some(Err(error)) => (Outcome::Error, format!("cannot reach {url}: {error}")),
        };
        Finding { check: "files", outcome, detail }
    };
    Ok(urls.iter().map(finding).collect())
}
