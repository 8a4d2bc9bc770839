//! The launch script.
//!
//! Jobs quote their commands for exactly what Hadoop's `ContainerLaunch` writes: every value inside
//! double quotes with nothing escaped, then a second pass through `bash -c`. So nothing that a job
//! wrote is escaped here either. The script runs as the job's user and gains nothing by it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use creel_helper::{ProvidedStore, layout};
use creel_model::settings::keys::web::Scheme;
use regex_lite::{Captures, Regex};

use super::retry;
use crate::localize::Counters;
use crate::request::ContainerRequest;

const ADD_OPENS: &str = "--add-opens=java.base/java.lang=ALL-UNNAMED \
    --add-exports=java.base/sun.net.dns=ALL-UNNAMED --add-exports=java.base/sun.net.util=ALL-UNNAMED";

static PLAIN_REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$([A-Za-z_]\w*)").expect("valid pattern"));
static ANY_REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\\.|\$(?:\{#?)?([A-Za-z_]\w*)").expect("valid pattern"));

/// What the node's settings add to every script.
#[derive(Debug, Clone, Default)]
pub struct ScriptRules {
    /// The daemon's own variables.
    pub node_environment: BTreeMap<String, String>,
    /// The daemon's variables that a container inherits, unless it sets them itself.
    pub whitelist: Vec<String>,
    /// Appended, after a colon, to the container's variables of the same names.
    pub admin_environment: BTreeMap<String, String>,
    /// Put in front of the container's `PATH`.
    pub forced_path: Option<String>,
    pub home: String,
    /// Whether the containers' Java is new enough to need `<ADD_OPENS>`.
    pub add_opens: bool,
    pub least_retry_interval: Duration,
}

/// What containers are told about their node.
#[derive(Debug, Clone)]
pub struct NodeAddress {
    pub host: String,
    pub port: u16,
    pub http_port: u16,
    pub http_scheme: Scheme,
}

/// Where one container runs.
pub struct Surroundings<'a> {
    pub node: &'a NodeAddress,
    pub working_folder: &'a Path,
    pub log_folder: &'a Path,
    pub local_dirs: &'a [PathBuf],
    pub log_dirs: &'a [PathBuf],
    pub service_metadata: &'a BTreeMap<String, Vec<u8>>,
    pub counters: Counters,
    pub stores: &'a [ProvidedStore],
    /// An image's own variables come before those that it would inherit.
    pub is_in_image: bool,
}

impl ScriptRules {
    pub fn script(&self, request: &ContainerRequest, around: &Surroundings<'_>) -> String {
        let logs = around.log_folder.display().to_string();
        let from_node = self.node_variables(request, around);
        let mut from_job = self.with_admin_variables(request.environment.clone());
        from_job.retain(|name, _| from_node.iter().all(|(taken, _)| taken != name));
        from_job.values_mut().for_each(|value| *value = self.expand(value, &logs));

        let export = |name: &str, value: &str| format!("export {name}=\"{value}\"");
        let mut lines = vec![
            "#!/bin/bash".to_owned(),
            "set -o pipefail -e".to_owned(),
            export("PRELAUNCH_OUT", &format!("{logs}/{}", layout::PRELAUNCH_OUT)),
            export("PRELAUNCH_ERR", &format!("{logs}/{}", layout::PRELAUNCH_ERR)),
            r#"exec >"$PRELAUNCH_OUT" 2>"$PRELAUNCH_ERR""#.to_owned(),
            // The script changes the folder itself, since the supervisor could follow a link with
            // root's rights.
            format!("cd \"{}\"; unset OLDPWD", literal(&around.working_folder.to_string_lossy())),
        ];
        let inherited = self.whitelist.iter().filter(|name| !from_job.contains_key(*name));
        // These are the daemon's values and not a job's text, so the shell must not read them again.
        lines.extend(inherited.filter_map(|name| {
            let value = self.node_environment.get(name)?.replace('\'', r"'\''");
            let unless_in_image =
                if around.is_in_image { format!("[ \"${name}\" ] || ") } else { String::new() };
            Some(format!("{unless_in_image}export {name}='{value}'"))
        }));
        lines.extend(from_node.iter().map(|(name, value)| export(name, value)));
        lines.extend(
            in_dependency_order(&from_job).into_iter().map(|name| export(name, &from_job[name])),
        );
        let command =
            format!("/bin/bash -c \"{}\"", self.expand(&request.commands.join(" "), &logs));
        lines.push(match &request.retry {
            Some(policy) => retry::repeating(&command, policy, self.least_retry_interval),
            None => format!("exec {command}\n"),
        });
        lines.join("\n")
    }

    fn expand(&self, text: &str, log_folder: &str) -> String {
        text.replace("<LOG_DIR>", log_folder)
            .replace("<CPS>", ":")
            .replace("<ADD_OPENS>", if self.add_opens { ADD_OPENS } else { "" })
            .replace("{{", "$")
            .replace("}}", "")
    }

    fn with_admin_variables(
        &self,
        mut variables: BTreeMap<String, String>,
    ) -> BTreeMap<String, String> {
        for (name, template) in &self.admin_environment {
            let value = PLAIN_REFERENCE.replace_all(template, |found: &Captures<'_>| {
                variables
                    .get(&found[1])
                    .or_else(|| self.node_environment.get(&found[1]))
                    .cloned()
                    .unwrap_or_default()
            });
            let joined = variables
                .get(name)
                .map_or_else(|| value.to_string(), |own| format!("{own}:{value}"));
            variables.insert(name.clone(), joined);
        }
        if let Some(forced) = &self.forced_path {
            let rest = variables
                .get("PATH")
                .filter(|path| !path.is_empty())
                .map_or("$PATH", String::as_str);
            variables.insert("PATH".to_owned(), format!("{forced}:{rest}"));
        }
        variables
    }

    fn node_variables(
        &self,
        request: &ContainerRequest,
        around: &Surroundings<'_>,
    ) -> Vec<(String, String)> {
        let (id, user) = (request.id, request.user.as_str());
        let each = |roots: &[PathBuf], folder: &dyn Fn(&Path) -> PathBuf| {
            roots
                .iter()
                .map(|root| folder(root).display().to_string())
                .collect::<Vec<_>>()
                .join(",")
        };
        let fixed = [
            (
                "HADOOP_TOKEN_FILE_LOCATION",
                around.working_folder.join(layout::TOKENS).display().to_string(),
            ),
            ("CONTAINER_ID", id.to_string()),
            ("NM_PORT", around.node.port.to_string()),
            ("NM_HOST", around.node.host.clone()),
            ("NM_HTTP_PORT", around.node.http_port.to_string()),
            (
                "LOCAL_DIRS",
                each(around.local_dirs, &|root| layout::application(root, user, id.application())),
            ),
            ("LOCAL_USER_DIRS", each(around.local_dirs, &|root| layout::user(root, user).join(""))),
            ("LOG_DIRS", each(around.log_dirs, &|root| layout::container_logs(root, id))),
            ("USER", user.to_owned()),
            ("LOGNAME", user.to_owned()),
            ("HOME", self.home.clone()),
            ("PWD", around.working_folder.display().to_string()),
            ("LOCALIZATION_COUNTERS", around.counters.to_string()),
        ];
        let fixed = fixed.into_iter().map(|(name, value)| (name, literal(&value)));
        let fixed = fixed.chain([("JVM_PID", "$$".to_owned())]);
        let services = around.service_metadata.iter();
        let services = services
            .map(|(name, data)| (format!("NM_AUX_SERVICE_{name}"), BASE64_STANDARD.encode(data)));
        let stores = around.stores.iter().flat_map(|ProvidedStore { kind, .. }| {
            let prefix = kind.name().to_uppercase();
            let file = around.working_folder.join(kind.file());
            [
                (format!("{prefix}_FILE_LOCATION"), literal(&file.to_string_lossy())),
                // The script must not hold the password, since a copy of it may join the logs.
                (format!("{prefix}_PASSWORD"), format!("$(<{})", kind.password_file())),
            ]
        });
        fixed.map(|(name, value)| (name.to_owned(), value)).chain(services).chain(stores).collect()
    }
}

/// What bash reads as `text` between double quotes. A user's name, and with it the path of every
/// folder of theirs, may hold any character.
fn literal(text: &str) -> String {
    let escape = |text: String, special| text.replace(special, &format!("\\{special}"));
    ['\\', '"', '$', '`'].into_iter().fold(text.to_owned(), escape)
}

/// The names, each after those that its value mentions. A cycle is cut where it closes.
fn in_dependency_order(variables: &BTreeMap<String, String>) -> Vec<&str> {
    enum Step<'a> {
        Visit(&'a str),
        Emit(&'a str),
    }
    let mut ordered = Vec::with_capacity(variables.len());
    let mut seen = BTreeSet::new();
    // A stack of our own, since the job decides how long a chain is.
    let mut steps: Vec<_> = variables.keys().rev().map(|name| Step::Visit(name)).collect();
    while let Some(step) = steps.pop() {
        match step {
            Step::Emit(name) => ordered.push(name),
            Step::Visit(name) => {
                if let Some(value) = variables.get(name).filter(|_| seen.insert(name)) {
                    steps.push(Step::Emit(name));
                    let mentioned =
                        ANY_REFERENCE.captures_iter(value).filter_map(|found| found.get(1));
                    steps.extend(mentioned.map(|name| Step::Visit(name.as_str())));
                }
            }
        }
    }
    ordered
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
        pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    #[test]
    fn a_variable_follows_those_it_mentions() {
        let variables =
            map(&[("A", "${C}/x:$B"), ("B", "${#D}"), ("C", r"\$A"), ("D", "$D:$UNKNOWN")]);
        assert_eq!(in_dependency_order(&variables), ["D", "B", "C", "A"]);
    }

    #[test]
    fn cycles_and_long_chains_keep_every_variable() {
        let length = 20_000;
        let ring =
            (0..length).map(|n| (format!("V{n}"), format!("$V{}", (n + 1) % length))).collect();
        assert_eq!(in_dependency_order(&ring).len(), length);
    }

    #[test]
    fn markers_expand_as_in_hadoop() {
        let text = "{{JAVA_HOME}}/java <ADD_OPENS> -cp a<CPS>b ><LOG_DIR>/out }}";
        let old_java = ScriptRules::default();
        assert_eq!(old_java.expand(text, "/l"), "$JAVA_HOME/java  -cp a:b >/l/out ");
        assert!(
            ScriptRules { add_opens: true, ..old_java }
                .expand(text, "/l")
                .contains("java --add-opens=java.base/")
        );
    }

    #[test]
    fn the_administrators_variables_extend_the_jobs() {
        let rules = ScriptRules {
            node_environment: map(&[("ARENAS", "4"), ("HOME_OF", "node")]),
            admin_environment: map(&[("ARENAS", "$ARENAS"), ("LIBS", "$HOME_OF/lib$UNSET")]),
            forced_path: Some("/forced".to_owned()),
            ..ScriptRules::default()
        };
        assert_eq!(
            rules.with_admin_variables(map(&[("LIBS", "own"), ("HOME_OF", "job")])),
            map(&[
                ("ARENAS", "4"),
                ("HOME_OF", "job"),
                ("LIBS", "own:job/lib"),
                ("PATH", "/forced:$PATH")
            ])
        );
    }
}
