//! The cgroup that a site has made for Hadoop's containers, and may have limited or may be watching.

use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use creel_linux::cgroup::Cgroup;
use creel_model::settings::keys::containers::{EXECUTOR, Executor};
use creel_model::settings::keys::enforcement as keys;
use creel_model::{SettingError, Settings};

/// `None` if the settings name no such cgroup. Otherwise its absolute name, or why it is not used.
pub fn site_hierarchy(
    settings: &Settings,
) -> Result<Option<Result<PathBuf, String>>, SettingError> {
    let Some(name) = settings.get(&keys::SITE_HIERARCHY)? else { return Ok(None) };
    let name = Path::new("/").join(name);
    let has_handler =
        settings.get(&keys::RESOURCES_HANDLER)?.is_some_and(|it| it.contains("Cgroups"));
    let java_uses_it = settings.get(&EXECUTOR)? == Some(Executor::Linux)
        && (has_handler
            || settings.get(&keys::CPU_CGROUP)?
            || settings.get(&keys::MEMORY_CGROUP)?);
    Ok(Some(if settings.is_set(&keys::CGROUPS_PARENT) {
        Err(format!("{} takes its place", keys::CGROUPS_PARENT.key()))
    } else if !java_uses_it {
        Err("with these settings Hadoop's node does not use it either".to_owned())
    } else if name.components().any(|part| part == Component::ParentDir) {
        Err("it must not contain \"..\"".to_owned())
    } else if !has_roots_consent(settings, &name)? {
        Err("others than root chose it; repeat it as yarn-hierarchy in the [cgroups] section of \
             root's container-executor.cfg"
            .to_owned())
    } else {
        Ok(name)
    }))
}

/// Root has named it too, or has given it to whoever named it.
fn has_roots_consent(settings: &Settings, name: &Path) -> Result<bool, SettingError> {
    let authors = settings.authors(keys::SITE_HIERARCHY.key());
    let Some(authorship) = settings.authorship().filter(|_| !authors.is_root_alone()) else {
        return Ok(true);
    };
    let roots = authorship.by_root.get(&keys::ROOTS_HIERARCHY)?;
    let is_theirs =
        |folder: &Path| folder.metadata().is_ok_and(|it| Some(it.uid()) == authors.owner());
    Ok(roots.is_some_and(|it| Path::new("/").join(it) == name)
        || Cgroup::named(name).placement().folders().any(is_theirs))
}

#[cfg(test)]
mod tests {
    use creel_model::settings::{Author, Authors, Authorship};

    use super::*;

    #[test]
    fn it_counts_where_hadoop_uses_it_and_root_agrees() {
        let chosen = |settings: &Settings| site_hierarchy(settings).unwrap().unwrap();
        let named = Settings::default().with(keys::SITE_HIERARCHY.key(), "no-such-yarn");
        assert!(chosen(&named).unwrap_err().contains("does not use it either"));
        let mut used =
            named.with(EXECUTOR.key(), "LinuxContainerExecutor").with(keys::CPU_CGROUP.key(), true);
        assert_eq!(chosen(&used), Ok("/no-such-yarn".into()));
        assert!(chosen(&used.clone().with(keys::CGROUPS_PARENT.key(), "own")).is_err());

        let mut others = Authors::default();
        others.add(Author::User(1500), Path::new("yarn-site.xml"));
        let by_others = [(keys::SITE_HIERARCHY.key().to_owned(), others)].into();
        used.set_authorship(Authorship { keys: by_others, ..Authorship::default() });
        assert!(chosen(&used).unwrap_err().contains("others than root"));
        assert!(chosen(&used.with(keys::ROOTS_HIERARCHY.key(), "/no-such-yarn")).is_ok());
    }
}
