//! Hadoop's access lists.

use serde::{Deserialize, Serialize};

/// Users, then a space, then groups, each between commas. `*` for either list admits everyone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccessList {
    pub everyone: bool,
    pub users: Vec<String>,
    pub groups: Vec<String>,
}

impl AccessList {
    /// `text` must be untrimmed, since a list that starts with a space names only groups.
    pub fn parse(text: &str) -> Self {
        let (users, groups) = text.split_once(' ').unwrap_or((text, ""));
        let names = |list: &str| {
            let names = list.split([',', '\n']).map(str::trim);
            names.filter(|name| !name.is_empty()).map(str::to_owned).collect()
        };
        let everyone = users.trim() == "*" || groups.trim() == "*";
        Self { everyone, users: names(users), groups: names(groups) }
    }

    /// Whether it admits `user` whatever their groups.
    pub fn names(&self, user: &str) -> bool {
        self.everyone || self.users.iter().any(|name| name == user)
    }
}
