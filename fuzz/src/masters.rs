//! What one master says to another, and the dynamic settings file.

use creel_model::Settings;
use creel_shuffle::fuzzing::master_group::{Request, Rulebook};

use crate::{marked, rewritten};

const RULES: &str = "\
- level: SYSTEM
  config: &limits {celeborn.quota.user.diskFileCount: 10}
  tags: {fast: ['host:1:2:3:4']}
- tenantId: sales
  config: *limits
  users: [{name: etl, config: {celeborn.tags.tagsExpr: fast}}]
";

pub fn check(input: &[u8]) -> Option<()> {
    match input.split_first()? {
        (0, json) => rewritten::<Request>(json).map(drop),
        (_, yaml) => {
            Rulebook::parse(str::from_utf8(yaml).ok()?, &Settings::default()).ok().map(drop)
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let vote = r#"{"leader_id":{"term":1,"node_id":2},"committed":true}"#;
    let append =
        format!(r#"{{"vote":{vote},"prev_log_id":null,"entries":[],"leader_commit":null}}"#);
    vec![
        marked(0, r#""hello""#),
        marked(0, r#"{"errand":{"group":1,"errand":{"look_up_secret":{"application":"a"}}}}"#),
        marked(0, format!(r#"{{"raft":{{"group":1,"to":2,"message":{{"append":{append}}}}}}}"#)),
        marked(1, RULES),
    ]
}
