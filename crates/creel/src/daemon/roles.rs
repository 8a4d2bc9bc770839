//! Which of its two jobs a node does.

use creel_model::Settings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Roles {
    pub containers: bool,
    pub shuffle: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Role {
    Containers,
    Shuffle,
}

#[derive(Clone, Debug, clap::Args)]
pub struct RolesArg {
    /// [default: containers, and shuffle too when celeborn.master.endpoints is set]
    #[arg(long, value_delimiter = ',')]
    roles: Vec<Role>,
}

impl RolesArg {
    pub fn resolve(&self, settings: &Settings) -> Roles {
        if self.roles.is_empty() {
            let shuffle = settings.keys().any(|key| key == "celeborn.master.endpoints");
            return Roles { containers: true, shuffle };
        }
        Roles {
            containers: self.roles.contains(&Role::Containers),
            shuffle: self.roles.contains(&Role::Shuffle),
        }
    }
}
