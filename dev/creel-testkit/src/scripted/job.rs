//! What a test wants to run.

use std::path::Path;
use std::time::UNIX_EPOCH;

use creel_model::{ApplicationId, Resources};
use creel_wire::yarn::{
    LaunchContext, LinkedResource, LocalResource, ResourceType, TextEntry, Url, Visibility,
};

/// The application that jobs belong to, unless they name another.
pub const APPLICATION: ApplicationId =
    ApplicationId { cluster_timestamp: 1_700_000_000_000, id: 1 };

#[derive(Clone)]
pub struct Job {
    pub application: ApplicationId,
    pub user: String,
    pub size: Resources,
    pub is_application_master: bool,
    pub context: LaunchContext,
}

impl Job {
    /// Runs `script` in bash as it is written, with its output in the logs `stdout` and `stderr`.
    pub fn shell(script: &str) -> Self {
        // The launch script puts a command in double quotes, and replaces `{{` and `}}` in it.
        let escape = |text: String, special| text.replace(special, &format!("\\{special}"));
        let escaped = ['\\', '"', '$', '`'].into_iter().fold(script.to_owned(), escape);
        let escaped = escaped.replace("{{", "{\"\"{").replace("}}", "}\"\"}");
        Self::command(&format!("exec ><LOG_DIR>/stdout 2><LOG_DIR>/stderr; {escaped}"))
    }

    /// Runs `command` after YARN's expansions.
    pub fn command(command: &str) -> Self {
        Self {
            application: APPLICATION,
            user: "alice".to_owned(),
            size: Resources::new(256, 1),
            is_application_master: false,
            context: LaunchContext { commands: vec![command.to_owned()], ..Default::default() },
        }
    }

    pub fn application(self, id: i32) -> Self {
        Self { application: ApplicationId { id, ..APPLICATION }, ..self }
    }

    pub fn user(self, user: &str) -> Self {
        Self { user: user.to_owned(), ..self }
    }

    pub fn size(self, memory_mb: u64, vcores: u32) -> Self {
        Self { size: Resources::new(memory_mb, vcores), ..self }
    }

    pub fn application_master(self) -> Self {
        Self { is_application_master: true, ..self }
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.context.environment.push(TextEntry { key: name.to_owned(), value: value.to_owned() });
        self
    }

    pub fn link(mut self, link: &str, resource: LocalResource) -> Self {
        self.context.resources.push(LinkedResource { link: link.to_owned(), resource });
        self
    }
}

pub fn local_file(path: &Path, kind: ResourceType, visibility: Visibility) -> LocalResource {
    let modified = path.metadata().and_then(|file| file.modified()).expect("the file exists");
    let path = path.display().to_string();
    LocalResource {
        url: Some(Url {
            scheme: Some("file".to_owned()),
            host: None,
            port: -1,
            path,
            user_info: None,
        }),
        timestamp_ms: modified.duration_since(UNIX_EPOCH).unwrap().as_millis().try_into().unwrap(),
        kind: Some(kind.into()),
        visibility: Some(visibility.into()),
        ..LocalResource::default()
    }
}
