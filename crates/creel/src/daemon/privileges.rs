//! Giving up root, so that no network parser has it.

use std::path::Path;

use anyhow::{Context, Result};
use creel_containers::ContainersConfig;
use creel_linux::user::User;
use creel_model::Settings;
use creel_model::settings::keys::containers::DAEMON_USER;

/// The account that a daemon must become, or `None` if it stays as it was started.
/// `${user.name}` then means that account, as it did for the Java daemon that ran as it.
pub fn account(settings: &mut Settings, runs_containers: bool) -> Result<Option<User>> {
    let account = choose(settings, runs_containers)?;
    account.iter().for_each(|user| settings.set_property("user.name", &user.name));
    Ok(account)
}

fn choose(settings: &Settings, runs_containers: bool) -> Result<Option<User>> {
    if runs_containers {
        return Ok(ContainersConfig::from_settings(settings)?.users.daemon_account()?);
    }
    if !rustix::process::geteuid().is_root() {
        return Ok(None);
    }
    let Some(name) = settings.get(&DAEMON_USER)? else { return Ok(User::by_name("creel")?) };
    let unknown = || settings.invalid(&DAEMON_USER, format!("there is no user {name:?}"));
    Ok(Some(User::by_name(&name)?.ok_or_else(unknown)?))
}

/// Gives `dir` to `account`, and becomes it.
pub fn assume(account: Option<&User>, dir: &Path) -> Result<()> {
    let Some(user) = account else {
        if rustix::process::geteuid().is_root() {
            tracing::warn!("running as root; in production, name an account in creel.user");
        }
        return Ok(());
    };
    std::os::unix::fs::chown(dir, Some(user.uid), Some(user.gid))
        .with_context(|| format!("cannot give {} to {}", dir.display(), user.name))?;
    user.assume().with_context(|| format!("cannot become {}", user.name))
}
