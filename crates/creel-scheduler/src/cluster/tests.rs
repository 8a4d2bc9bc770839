use creel_model::Settings;
use creel_wire::yarn::resource_tracker::{self, ContainerReport, NodeHealth, NodeStatus};
use creel_wire::yarn::{ContainerState, ContainerStatus, Priority};
use creel_wire::yarn_scheduler::master::{ANYWHERE, Allocate, Ask, Finish, Register};
use proptest::prelude::*;

use super::applications::MAX_ATTEMPTS_OF_ANY_KIND;
use super::masters::{EXIT_GRACE, MAX_ASKS};
use super::*;

const TEN_MINUTES: Duration = Duration::from_secs(600);

/// A cluster with one node, whose part and whose masters' parts the test plays.
struct Rig {
    cluster: Cluster,
    now: Now,
    node_response_id: i32,
    running: Vec<ContainerId>,
}

/// A heartbeat's reply, in the ids that the tests hold.
#[derive(Debug, PartialEq)]
struct Orders {
    response_id: i32,
    kill: Vec<ContainerId>,
    forget: Vec<ContainerId>,
    ended: Vec<ApplicationId>,
    size: Option<Resources>,
}

fn node() -> NodeId {
    NodeId { host: "localhost".into(), port: 1 }
}

fn ask(memory_mb: u64, count: u32) -> Ask {
    Ask {
        priority: Priority { value: 1 },
        location: ANYWHERE.into(),
        size: Resources::new(memory_mb, 1).into(),
        count: count.cast_signed(),
        request_id: 7,
    }
}

fn status(id: ContainerId, state: ContainerState) -> ContainerStatus {
    ContainerStatus { id: id.into(), state: state.into(), ..Default::default() }
}

fn submission(master_mb: u64) -> Submission {
    Submission { master_size: Some(Resources::new(master_mb, 1)), ..Submission::default() }
}

impl Rig {
    fn new(memory_mb: u64, overrides: &[(&str, &str)]) -> Self {
        let settings = overrides.iter().fold(Settings::default(), |all, (k, v)| all.with(k, v));
        let cluster = Cluster::new(SchedulerConfig::from_settings(&settings).unwrap(), 1);
        let now = Now { instant: Instant::now(), unix_ms: 0 };
        let mut rig = Self { cluster, now, node_response_id: 0, running: Vec::new() };
        rig.register_node(memory_mb).unwrap();
        rig
    }

    fn register_node(&mut self, memory_mb: u64) -> Result<(), RequestError> {
        let state = ContainerState::Running.into();
        let report =
            |&id: &ContainerId| ContainerReport { id: id.into(), state, ..Default::default() };
        let request = resource_tracker::Register {
            node: node(),
            http_port: 2,
            resource: Resources::new(memory_mb, 2).into(),
            containers: self.running.iter().map(report).collect(),
            ..Default::default()
        };
        self.node_response_id = 0;
        self.cluster.handle_node_registration(request, self.now)
    }

    fn heartbeat(&mut self, exited: Option<ContainerStatus>) -> Orders {
        let running = self.running.iter().map(|&id| status(id, ContainerState::Running));
        let status = NodeStatus {
            node: node(),
            response_id: self.node_response_id,
            containers: running.chain(exited).collect(),
            health: NodeHealth { healthy: true, ..Default::default() },
            ..Default::default()
        };
        let reply = self.cluster.handle_heartbeat(status, self.now).unwrap();
        self.node_response_id = reply.response_id;
        Orders {
            response_id: reply.response_id,
            kill: reply.containers_to_stop.into_iter().map(Into::into).collect(),
            forget: reply.containers_to_forget.into_iter().map(Into::into).collect(),
            ended: reply.finished_applications.into_iter().map(Into::into).collect(),
            size: reply.resource.map(Into::into),
        }
    }

    fn start(&mut self, id: ContainerId) -> Orders {
        self.running.push(id);
        self.heartbeat(None)
    }

    fn exit(&mut self, id: ContainerId, exit_status: i32) -> Orders {
        self.running.retain(|&running| running != id);
        let exited = status(id, ContainerState::Complete);
        self.heartbeat(Some(ContainerStatus {
            exit_status,
            diagnostics: "last words".into(),
            ..exited
        }))
    }

    /// Lets time pass, during which the node keeps reporting.
    fn wait(&mut self, time: Duration) {
        self.now.instant += time;
        self.heartbeat(None);
        self.cluster.handle_timeouts(self.now);
    }

    fn submit(&mut self, submission: Submission) -> Result<ApplicationId, RequestError> {
        let id = self.cluster.issue_application_id();
        self.cluster.handle_submission(id, submission, self.now).map(|()| id)
    }

    fn attempt(&self, id: ApplicationId) -> &Attempt {
        &self.cluster.application(id).unwrap().attempt
    }

    fn outcome(&self, id: ApplicationId) -> Option<&Outcome> {
        self.cluster.application(id).unwrap().published_outcome()
    }

    /// Submits an application, and starts and registers its master.
    fn run(&mut self, master_mb: u64) -> AttemptId {
        let attempt = self.submit(submission(master_mb)).unwrap().attempt(1);
        self.start(attempt.container(1));
        self.cluster.handle_registration(attempt, Register::default(), self.now).unwrap();
        attempt
    }

    fn try_allocate(
        &mut self,
        id: AttemptId,
        asks: &[Ask],
        releases: &[ContainerId],
    ) -> Result<Allocation, RequestError> {
        let request = Allocate {
            response_id: self.attempt(id.application).last_allocation.response_id,
            asks: asks.to_vec(),
            releases: releases.iter().map(|&id| id.into()).collect(),
            ..Allocate::default()
        };
        self.cluster.handle_allocation(id, request, self.now)
    }

    fn allocate(&mut self, id: AttemptId, asks: &[Ask]) -> Allocation {
        self.try_allocate(id, asks, &[]).unwrap()
    }

    fn finish(&mut self, id: AttemptId) {
        let request = Finish { status: FinalStatus::Succeeded.into(), ..Finish::default() };
        self.cluster.handle_unregistration(id, request, self.now).unwrap();
    }
}

#[test]
fn an_application_runs_from_submission_to_cleanup() {
    let mut rig = Rig::new(4096, &[("yarn.scheduler.minimum-allocation-mb", "1024")]);
    let attempt = rig.run(512);
    let launches = std::iter::from_fn(|| rig.cluster.poll_action());
    assert_eq!(launches.filter(|action| matches!(action, Action::LaunchMaster(_))).count(), 1);

    let allocation = rig.allocate(attempt, &[ask(1536, 2)]);
    let [grant] = &allocation.grants[..] else { panic!("only one fits: {allocation:?}") };
    assert_eq!((grant.size.memory_mb, grant.priority, grant.request_id), (2048, 1, 7));
    assert_eq!(allocation.headroom.memory_mb, 1024);

    rig.start(grant.id);
    assert_eq!(rig.exit(grant.id, 3).forget, [grant.id]);
    let allocation = rig.allocate(attempt, &[]);
    assert_eq!((allocation.exits[0].0, allocation.exits[0].1.status), (grant.id, ExitStatus(3)));
    let second = allocation.grants[0].id;
    rig.start(second);

    rig.finish(attempt);
    assert_eq!(rig.heartbeat(None).kill, []);
    let orders = rig.exit(attempt.container(1), 0);
    assert_eq!((orders.kill, orders.ended), (vec![second], vec![attempt.application]));
    rig.exit(second, -106);
    assert_eq!(rig.cluster.containers().count(), 0);
    let totals = rig.cluster.totals();
    assert_eq!((totals.applications_succeeded, totals.containers_granted), (1, 3));
    assert_eq!((totals.granted_memory_mb, totals.peak_granted_memory_mb), (5120, 3072));
}

#[test]
fn an_oversized_request_is_refused_with_both_sizes() {
    let mut rig = Rig::new(4096, &[("yarn.scheduler.maximum-allocation-mb", "2048")]);
    let refusal = rig.submit(submission(2049)).unwrap_err().to_string();
    assert!(refusal.contains("2049 MB") && refusal.contains("2048 MB"), "{refusal}");

    let attempt = rig.run(128);
    assert!(rig.try_allocate(attempt, &[ask(128, 1), ask(4096, 1)], &[]).is_err());
    assert!(rig.allocate(attempt, &[]).grants.is_empty(), "a refused call changes nothing");
}

#[test]
fn a_repeated_call_gets_the_same_reply() {
    let mut rig = Rig::new(4096, &[]);
    let attempt = rig.run(128);
    rig.cluster.handle_submission(attempt.application, submission(128), rig.now).unwrap();
    let mut call = |response_id| {
        let request = Allocate { response_id, asks: vec![ask(128, 1)], ..<_>::default() };
        rig.cluster.handle_allocation(attempt, request, rig.now).map(|reply| reply.grants[0].id)
    };
    assert_eq!(call(0), Ok(attempt.container(2)));
    assert_eq!(call(0), Ok(attempt.container(2)));
    assert_eq!(call(5), Err(RequestError::OutOfStep { expected: 1, got: 5 }));

    let orders = rig.exit(attempt.container(1), 1);
    rig.node_response_id -= 1;
    assert_eq!(rig.heartbeat(None), orders);
    let lost = NodeStatus { node: node(), response_id: 77, ..Default::default() };
    assert_eq!(rig.cluster.handle_heartbeat(lost, rig.now), None);
}

#[test]
fn a_master_is_retried_and_only_its_own_faults_count() {
    let mut rig = Rig::new(4096, &[]);
    let id = rig.submit(submission(128)).unwrap();
    rig.exit(id.attempt(1).container(1), 1);
    rig.exit(id.attempt(2).container(1), -102);
    assert!(rig.outcome(id).is_none());
    let stale = rig.cluster.handle_registration(id.attempt(2), Register::default(), rig.now);
    assert_eq!(stale, Err(RequestError::UnknownAttempt(id.attempt(2))));

    rig.exit(id.attempt(3).container(1), 13);
    let Outcome { verdict, diagnostics, .. } = rig.outcome(id).unwrap();
    assert_eq!(*verdict, Verdict::OutOfAttempts);
    assert!(diagnostics.ends_with("exited with code 13.\nlast words"), "{diagnostics}");
}

#[test]
fn failures_outside_the_window_are_forgiven_but_not_for_ever() {
    let mut rig = Rig::new(4096, &[]);
    let failure_window = Some(Duration::from_secs(10));
    let id = rig.submit(Submission { failure_window, ..submission(128) }).unwrap();
    for attempt in 1..=MAX_ATTEMPTS_OF_ANY_KIND {
        assert!(rig.outcome(id).is_none());
        rig.wait(Duration::from_secs(11));
        rig.cluster.handle_launch_failure(id.attempt(attempt).container(1), "no", rig.now);
    }
    assert_eq!(rig.outcome(id).unwrap().verdict, Verdict::OutOfAttempts);
}

#[test]
fn a_silent_master_is_killed_and_replaced() {
    let mut rig = Rig::new(4096, &[]);
    let attempt = rig.run(128);
    rig.wait(TEN_MINUTES / 2);
    rig.allocate(attempt, &[]);
    rig.wait(TEN_MINUTES / 2);
    assert_eq!(rig.attempt(attempt.application).id, attempt);
    rig.wait(TEN_MINUTES / 2);
    assert_eq!(rig.attempt(attempt.application).id.attempt, 2);
    assert_eq!(rig.heartbeat(None).kill, [attempt.container(1)]);
}

#[test]
fn a_scheduler_that_was_paused_gives_up_no_node_and_no_master() {
    let mut rig = Rig::new(4096, &[]);
    let attempt = rig.run(128);
    rig.now.instant += 2 * TEN_MINUTES;
    rig.cluster.excuse_silence(rig.now);
    rig.cluster.handle_timeouts(rig.now);
    assert_eq!(rig.attempt(attempt.application).id, attempt);
    assert_eq!(rig.heartbeat(None).kill, []);
}

#[test]
fn a_master_that_lingers_after_success_is_killed_and_the_success_stands() {
    let mut rig = Rig::new(4096, &[]);
    let attempt = rig.run(128);
    rig.finish(attempt);
    rig.wait(EXIT_GRACE);
    assert_eq!(rig.heartbeat(None).kill, [attempt.container(1)]);
    assert_eq!(rig.cluster.totals().applications_succeeded, 1);
}

#[test]
fn a_reported_failure_is_told_with_the_masters_last_words() {
    let mut rig = Rig::new(4096, &[]);
    let attempt = rig.run(128);
    let status = FinalStatus::Failed.into();
    let request = Finish { status, diagnostics: "it broke".into(), ..Finish::default() };
    rig.cluster.handle_unregistration(attempt, request, rig.now).unwrap();
    assert!(rig.outcome(attempt.application).is_none());
    rig.exit(attempt.container(1), 1);
    let told = &rig.outcome(attempt.application).unwrap().diagnostics;
    assert!(told.starts_with("it broke\n") && told.ends_with("last words"), "{told}");
}

#[test]
fn masters_beyond_their_share_wait_their_turn() {
    let mut rig = Rig::new(4096, &[]);
    let first = rig.run(2048);
    let second = rig.submit(submission(1024)).unwrap();
    assert_eq!(rig.attempt(second).phase, Phase::Waiting);
    assert!(rig.attempt(second).diagnostics.contains("maximum-am-resource-percent"));
    assert_eq!(rig.allocate(first, &[ask(2048, 1)]).grants.len(), 1);

    rig.cluster.handle_kill(first.application, "bored".into(), rig.now).unwrap();
    rig.exit(first.container(1), -106);
    assert_eq!(rig.attempt(second).phase, Phase::Launched);
}

#[test]
fn jobs_that_fit_only_alone_run_one_after_the_other() {
    let mut rig = Rig::new(8192, &[]);
    let [first, second] = [rig.run(896), rig.run(896)];
    assert!(rig.allocate(first, &[ask(6784, 1)]).grants.is_empty());
    rig.wait(Duration::ZERO);
    assert_eq!(rig.heartbeat(None).kill, [], "the second may need no container");

    assert!(rig.allocate(second, &[ask(6784, 1)]).grants.is_empty());
    rig.wait(Duration::ZERO);
    assert_eq!(rig.heartbeat(None).kill, [second.container(1)]);
    rig.exit(second.container(1), -106);
    assert_eq!(rig.attempt(second.application).phase, Phase::Waiting);
    assert_eq!(rig.allocate(first, &[]).grants.len(), 1);

    rig.finish(first);
    rig.exit(first.container(1), 0);
    assert_eq!(rig.attempt(second.application).phase, Phase::Launched);
}

#[test]
fn freed_room_goes_to_a_waiting_master_and_then_to_whoever_holds_least() {
    let mut rig = Rig::new(4096, &[]);
    let greedy = rig.run(512);
    let held = rig.allocate(greedy, &[ask(512, 100)]).grants;
    let late = rig.submit(submission(1024)).unwrap().attempt(1);
    for grant in &held[..2] {
        rig.exit(grant.id, 0);
        assert!(rig.allocate(greedy, &[]).grants.is_empty());
    }
    rig.cluster.handle_registration(late, Register::default(), rig.now).unwrap();
    assert!(rig.allocate(late, &[ask(512, 1)]).grants.is_empty());
    rig.exit(held[2].id, 0);
    assert!(rig.allocate(greedy, &[]).grants.is_empty());
    assert_eq!(rig.allocate(late, &[]).grants.len(), 1);
}

#[test]
fn vcores_limit_a_node_only_under_the_dominant_calculator() {
    let key = "yarn.scheduler.capacity.resource-calculator";
    for (calculator, fit) in [("DefaultResourceCalculator", 4), ("DominantResourceCalculator", 1)] {
        let mut rig = Rig::new(4096, &[(key, calculator)]);
        let attempt = rig.run(128);
        assert_eq!(rig.allocate(attempt, &[ask(128, 4)]).grants.len(), fit);
    }
}

#[test]
fn a_released_container_keeps_its_room_until_it_has_exited() {
    let mut rig = Rig::new(2048, &[]);
    let attempt = rig.run(1024);
    let id = rig.allocate(attempt, &[ask(1024, 2)]).grants[0].id;
    rig.start(id);
    let allocation = rig.try_allocate(attempt, &[], &[id]).unwrap();
    assert_eq!((allocation.grants.len(), allocation.exits[0].1.status), (0, ExitStatus::ABORTED));
    assert_eq!(rig.heartbeat(None).kill, [id]);
    rig.exit(id, -106);
    let allocation = rig.allocate(attempt, &[]);
    assert_eq!((allocation.grants.len(), allocation.exits.len()), (1, 0));

    let foreign = rig.cluster.issue_application_id().attempt(1).container(2);
    let refusal = rig.try_allocate(attempt, &[], &[foreign]).unwrap_err();
    assert_eq!(refusal, RequestError::ForeignContainer(foreign));
}

#[test]
fn an_unused_grant_expires_and_is_killed_if_it_starts_late() {
    let key = "yarn.resourcemanager.rm.container-allocation.expiry-interval-ms";
    let mut rig = Rig::new(4096, &[(key, "1000")]);
    let attempt = rig.run(128);
    let id = rig.allocate(attempt, &[ask(128, 1)]).grants[0].id;
    rig.wait(Duration::from_secs(1));
    assert!(rig.allocate(attempt, &[]).exits[0].1.diagnostics.contains("not started within 1s"));
    assert_eq!(rig.start(id).kill, [id]);
}

#[test]
fn a_node_resizes_in_place_by_registering_again() {
    let mut rig = Rig::new(4096, &[]);
    let attempt = rig.run(1024);
    let id = rig.allocate(attempt, &[ask(2048, 1)]).grants[0].id;
    rig.start(id);
    rig.register_node(1024).unwrap();
    assert_eq!(rig.heartbeat(None).kill, []);
    assert!(rig.submit(submission(2048)).is_err());
    assert!(rig.allocate(attempt, &[ask(2048, 1)]).grants.is_empty());
    assert!(rig.attempt(attempt.application).diagnostics.contains("holding 1024 of 1024 MB"));

    rig.register_node(8192).unwrap();
    assert_eq!(rig.allocate(attempt, &[]).grants.len(), 1);
    assert_eq!(rig.attempt(attempt.application).diagnostics, "");
    assert!(matches!(rig.register_node(64), Err(RequestError::NodeTooSmall { .. })));
}

#[test]
fn containers_that_a_node_forgets_or_takes_with_it_are_lost() {
    let mut rig = Rig::new(4096, &[("yarn.nm.liveness-monitor.expiry-interval-ms", "1000")]);
    let attempt = rig.run(128);
    let id = rig.allocate(attempt, &[ask(128, 1)]).grants[0].id;
    rig.start(id);
    rig.running.pop();
    rig.heartbeat(None);
    assert_eq!(rig.allocate(attempt, &[]).exits[0].1.status, ExitStatus::ABORTED);

    rig.now.instant += Duration::from_secs(1);
    rig.cluster.handle_timeouts(rig.now);
    assert_eq!(rig.cluster.containers().count(), 0);
    assert_eq!(rig.attempt(attempt.application).phase, Phase::Waiting);
}

#[test]
fn a_master_that_the_client_runs_needs_no_container() {
    let mut rig = Rig::new(4096, &[]);
    let attempt = rig.submit(Submission::default()).unwrap().attempt(1);
    rig.cluster.handle_registration(attempt, Register::default(), rig.now).unwrap();
    assert_eq!(rig.allocate(attempt, &[ask(4096, 1)]).grants.len(), 1);
    rig.finish(attempt);
    assert_eq!(rig.heartbeat(None).ended, [attempt.application]);
}

#[test]
fn applications_history_and_asks_are_bounded() {
    let live = ("yarn.scheduler.capacity.maximum-applications", "1");
    let mut rig = Rig::new(4096, &[live, ("yarn.resourcemanager.max-completed-applications", "2")]);
    for _ in 0..5 {
        let id = rig.submit(submission(128)).unwrap();
        assert_eq!(rig.submit(submission(128)), Err(RequestError::TooManyApplications(1)));
        rig.cluster.handle_kill(id, String::new(), rig.now).unwrap();
    }
    assert_eq!(rig.cluster.applications().count(), 2);

    let attempt = rig.run(128);
    let kinds = (0..).map(|request_id| Ask { request_id, ..ask(128, 1) });
    let asks: Vec<_> = kinds.take(MAX_ASKS + 1).collect();
    assert_eq!(
        rig.try_allocate(attempt, &asks, &[]).unwrap_err(),
        RequestError::TooManyAsks(MAX_ASKS)
    );
}

proptest! {
    /// Each job wants some tasks of one size, which fits beside the masters' share.
    #[test]
    fn concurrent_jobs_all_finish_and_never_overfill_the_node(
        jobs in prop::collection::vec((1..1600u64, 1..2400u64, 1..6u32), 1..8),
    ) {
        let mut rig = Rig::new(4096, &[]);
        let mut jobs: Vec<_> = jobs
            .into_iter()
            .map(|(master, task, left)| (rig.submit(submission(master)).unwrap(), task, left))
            .collect();
        for _round in 0..100 {
            let mut tasks = Vec::new();
            for (id, task_mb, left) in &mut jobs {
                let attempt = id.attempt(1);
                match rig.attempt(*id).phase {
                    Phase::Launched => {
                        rig.cluster.handle_registration(attempt, <_>::default(), rig.now).unwrap();
                    }
                    Phase::Running if *left == 0 => rig.finish(attempt),
                    Phase::Running => {
                        let grants = rig.allocate(attempt, &[ask(*task_mb, *left)]).grants;
                        *left -= u32::try_from(grants.len()).unwrap();
                        tasks.extend(grants);
                    }
                    Phase::Finishing => drop(rig.exit(attempt.container(1), 0)),
                    Phase::Waiting | Phase::Ended => {}
                }
                prop_assert!(rig.cluster.held(|_| true).memory_mb <= 4096);
            }
            for task in tasks {
                rig.exit(task.id, 0);
            }
        }
        prop_assert_eq!(rig.cluster.totals().applications_succeeded, jobs.len() as u64);
    }
}
