//! Who may read a container's logs. As on any Hadoop cluster without Kerberos, visitors name
//! themselves.

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use creel_containers::ContainerLogs;
use creel_model::settings::keys::node as keys;
use creel_model::{ContainerId, SettingError, Settings};
use creel_wire::yarn::AccessType;
use serde::Deserialize;

use super::Refusal;
use crate::node::{Attachment, Node};

#[derive(Clone, Debug)]
pub(super) struct Access {
    pub(super) enforced: bool,
    administrators: String,
    anonymous: String,
}

impl Access {
    pub(super) fn from_settings(settings: &Settings) -> Result<Self, SettingError> {
        // Untrimmed, since a list that starts with a space names only groups.
        let administrators = settings.resolved(keys::ADMINISTRATORS.key())?.unwrap_or_default();
        Ok(Self {
            enforced: settings.get(&keys::ACLS_ENABLED)?,
            administrators,
            anonymous: settings.get(&keys::ANONYMOUS_USER)?,
        })
    }
}

#[derive(Deserialize)]
pub(super) struct Visitor {
    #[serde(rename = "user.name")]
    pub(super) name: Option<String>,
}

impl FromRequestParts<Node> for Visitor {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, _: &Node) -> Result<Self, Refusal> {
        let query = Query::try_from_uri(&request.uri);
        Ok(query.map_err(|error| Refusal::BadRequest(error.body_text()))?.0)
    }
}

impl Visitor {
    pub(super) fn logs(&self, node: &Node, id: ContainerId) -> Result<ContainerLogs, Refusal> {
        let absent = || Refusal::NotFound(format!("this node has no logs of {id}"));
        let logs = node.shared.containers.logs(id).ok_or_else(absent)?;
        let access = &node.shared.config.web.access;
        let name = self.name.as_ref().unwrap_or(&access.anonymous);
        let allowed = !access.enforced
            || name == logs.user()
            || lists(&access.administrators, name)
            || is_viewer(node, id, name);
        let forbidden = || Refusal::Forbidden(format!("{name} may not read the logs of {id}"));
        allowed.then_some(logs).ok_or_else(forbidden)
    }
}

/// The list of viewers comes with an application's containers, and goes with the last of them.
fn is_viewer(node: &Node, id: ContainerId, name: &str) -> bool {
    let containers = node.shared.containers.statuses();
    let siblings = containers.iter().filter(|other| other.id.application() == id.application());
    let mut acls = siblings.flat_map(|sibling| Attachment::of(sibling).acls);
    acls.any(|entry| entry.access() == AccessType::View && lists(&entry.acl, name))
}

/// An ACL is `*`, or users, a space and groups. Groups are not looked up, so they admit nobody.
fn lists(acl: &str, name: &str) -> bool {
    let (users, groups) = acl.split_once(' ').unwrap_or((acl, ""));
    let named = |user: &str| user == "*" || !user.is_empty() && user == name;
    groups.trim() == "*" || users.split(',').any(named)
}

#[cfg(test)]
mod tests {
    use super::lists;

    #[test]
    fn an_acl_admits_its_users_or_everybody() {
        for acl in ["*", " * ", "alice", "bob,alice staff"] {
            assert!(lists(acl, "alice"), "{acl:?}");
        }
        for acl in ["", " ", "alice2", " alice", "bob alice"] {
            assert!(!lists(acl, "alice") && !lists(acl, ""), "{acl:?}");
        }
    }
}
