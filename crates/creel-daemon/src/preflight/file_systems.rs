//! The node's file systems that need the site's Hadoop client.

use anyhow::Result;
use creel_fs::{FileSystems, split_url};
use creel_linux::user::User;
use creel_model::Settings;
use creel_model::settings::keys::aggregation as keys;
use creel_yarn::aggregation::AggregationConfig;

use super::machine::{Finding, Outcome};

/// With `launch`, the client runs as the daemon's `account` and asks each of them.
pub(super) fn inspect(
    settings: &Settings,
    account: Option<&User>,
    launch: bool,
) -> Result<Vec<Finding>> {
    let (of_localizers, of_uploads) =
        (FileSystems::from_settings(settings)?, FileSystems::of_daemon(settings)?);
    let (default, uploads) =
        (settings.get(&keys::DEFAULT_FS)?, AggregationConfig::from_settings(settings)?);
    let mut urls = vec![(&of_localizers, default.as_str())];
    urls.extend(uploads.iter().flat_map(AggregationConfig::urls).map(|url| (&of_uploads, url)));
    urls.retain(|(all, url)| {
        let (scheme, authority, path) = split_url(url);
        !all.is_native(scheme, authority, path)
    });
    let finding = |(all, url): &(&FileSystems, &str)| {
        let reached = launch.then(|| creel_yarn::aggregation::reach(all, url, account));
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
