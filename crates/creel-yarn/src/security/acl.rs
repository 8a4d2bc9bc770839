//! Decides whom an access list admits.

use std::io;

use creel_model::AccessList;

use super::Groups;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Acl(AccessList);

impl Acl {
    /// `text` must be untrimmed.
    pub fn parse(text: &str) -> Self {
        Self(AccessList::parse(text))
    }

    pub fn is_everyone(&self) -> bool {
        self.0.everyone
    }

    /// Fails if the answer depends on a group, and the system cannot say who is in it.
    pub async fn includes(&self, user: &str, groups: &Groups) -> io::Result<bool> {
        if self.0.names(user) {
            return Ok(true);
        }
        let mut answer = Ok(false);
        for group in &self.0.groups {
            match groups.has(user, group).await {
                Ok(true) => return Ok(true),
                Ok(false) => {}
                Err(error) if error.kind() == io::ErrorKind::TimedOut => return Err(error),
                Err(error) => answer = Err(error),
            }
        }
        answer
    }
}

#[cfg(test)]
mod tests {
    use creel_model::Settings;

    use super::*;

    #[tokio::test]
    async fn an_acl_includes_its_users_the_members_of_its_groups_or_everyone() {
        let fixed = "dr.who=; alice = staff, ops ;daemon=";
        let settings =
            Settings::default().with("hadoop.user.group.static.mapping.overrides", fixed);
        let groups = Groups::from_settings(&settings).unwrap();
        let includes = async |acl, user| Acl::parse(acl).includes(user, &groups).await.unwrap();
        for acl in ["*", " * ", "bob *", "alice", "bob,alice wheel", " ops", "bob wheel, staff"] {
            assert!(includes(acl, "alice").await, "{acl:?}");
        }
        for acl in ["", " ", "alice2", " alice", "bob alice", "staff", "bob,*", "bob, alice"] {
            assert!(!includes(acl, "alice").await && !includes(acl, "").await, "{acl:?}");
        }
        assert!(includes(" no-such-group,root", "root").await);
        assert!(!includes(" root", "nobody").await && !includes(" root", "no-such-user").await);
        assert!(!includes(" daemon", "daemon").await, "a fixed entry hides the system's groups");
    }
}
