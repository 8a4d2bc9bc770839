//! An application from submission to its end, through however many attempts.

use creel_model::events::scheduler::SchedulerEvent;
use creel_model::{ApplicationId, AttemptId};
use creel_wire::yarn_scheduler::FinalStatus;

use super::{
    Allocation, Application, Attempt, Cluster, Now, Outcome, Phase, RequestError, Spent,
    Submission, Verdict,
};

/// Ends the retries that cost an application nothing, such as after an eviction.
pub(super) const MAX_ATTEMPTS_OF_ANY_KIND: i32 = 100;

impl Cluster {
    pub fn issue_application_id(&mut self) -> ApplicationId {
        self.last_issued.id = self.last_issued.id.saturating_add(1);
        self.last_issued
    }

    /// Submitting an id again changes nothing, since clients repeat calls whose reply they missed.
    pub fn handle_submission(
        &mut self,
        id: ApplicationId,
        mut submission: Submission,
        now: Now,
    ) -> Result<(), RequestError> {
        if id.cluster_timestamp != self.last_issued.cluster_timestamp || id > self.last_issued {
            return Err(RequestError::ForeignId(id));
        }
        if self.applications.contains_key(&id) {
            return Ok(());
        }
        if self.applications.len() - self.finished.len() >= self.config.max_applications {
            return Err(RequestError::TooManyApplications(self.config.max_applications));
        }
        if let Some(size) = &mut submission.master_size {
            *size = self.normalize(*size, self.maximum())?;
        }
        let (name, user) = (submission.name.clone(), submission.user.clone());
        self.emit(SchedulerEvent::Accepted { application: id, name, user });
        self.totals.applications_submitted += 1;
        let phase = if submission.master_size.is_some() { Phase::Waiting } else { Phase::Launched };
        let application = Application {
            submission,
            submitted_ms: now.unix_ms,
            attempt: Attempt::new(id.attempt(1), phase, now),
            earlier_attempts: Vec::new(),
            outcome: None,
            spent: Spent::default(),
            kills: None,
            yields_to: None,
        };
        self.applications.insert(id, application);
        self.place_masters(now);
        Ok(())
    }

    pub fn handle_kill(
        &mut self,
        id: ApplicationId,
        why: String,
        now: Now,
    ) -> Result<(), RequestError> {
        let application =
            self.applications.get_mut(&id).ok_or(RequestError::UnknownApplication(id))?;
        if application.outcome.is_none() {
            let attempt = application.attempt.id;
            application.outcome =
                Some(Outcome { verdict: Verdict::Killed, diagnostics: why, at_ms: now.unix_ms });
            self.end_attempt(attempt, "it was killed", false, now);
            self.place_masters(now);
        }
        Ok(())
    }

    pub fn application(&self, id: ApplicationId) -> Result<&Application, RequestError> {
        self.applications.get(&id).ok_or(RequestError::UnknownApplication(id))
    }

    /// In order of submission.
    pub fn applications(&self) -> impl Iterator<Item = &Application> {
        self.applications.values()
    }

    pub(super) fn live_attempt(&mut self, id: AttemptId) -> Result<&mut Attempt, RequestError> {
        let attempt = self.applications.get_mut(&id.application).map(|app| &mut app.attempt);
        attempt
            .filter(|attempt| attempt.id == id && attempt.phase != Phase::Ended)
            .ok_or(RequestError::UnknownAttempt(id))
    }

    /// Takes back the attempt's containers. It has failed, for `reason`, unless its application
    /// already has an outcome.
    pub(super) fn end_attempt(&mut self, id: AttemptId, reason: &str, blamed: bool, now: Now) {
        let Ok(attempt) = self.live_attempt(id) else { return };
        attempt.phase = Phase::Ended;
        attempt.ended_ms = Some(now.unix_ms);
        attempt.blamed_at = blamed.then_some(now.instant);
        attempt.asks.clear();
        attempt.exits = Vec::new();
        attempt.last_allocation = Allocation::default();
        for container in self.select(|container| container.grant.id.attempt == id) {
            self.revoke(container, "its application's attempt ended", now);
        }

        let Some(application) = self.applications.get_mut(&id.application) else { return };
        if application.outcome.is_none() {
            application.attempt.diagnostics = format!("The attempt failed: {reason}");
            let allowed = application.submission.max_attempts;
            let allowed = allowed
                .map_or(self.config.default_attempts, |asked| asked.min(self.config.max_attempts));
            retry_or_give_up(application, allowed, reason, now);
            self.emit(SchedulerEvent::AttemptFailed { attempt: id, reason: reason.to_owned() });
        }
        self.retire(id.application);
    }

    /// Moves the application into the history, if it has an outcome.
    fn retire(&mut self, id: ApplicationId) {
        let Some(application) = self.applications.get_mut(&id) else { return };
        let Some(outcome) = &application.outcome else { return };
        application.submission.master_launch = None;
        let (count, words) = match outcome.verdict {
            Verdict::Reported(FinalStatus::Failed) | Verdict::OutOfAttempts => {
                (&mut self.totals.applications_failed, "failed")
            }
            Verdict::Reported(FinalStatus::Killed) | Verdict::Killed => {
                (&mut self.totals.applications_killed, "was killed")
            }
            Verdict::Reported(FinalStatus::Succeeded) => {
                (&mut self.totals.applications_succeeded, "succeeded")
            }
            Verdict::Reported(_) => {
                (&mut self.totals.applications_succeeded, "ended without saying how it went")
            }
        };
        *count += 1;
        self.emit(SchedulerEvent::Ended { application: id, outcome: words.to_owned() });
        self.finished.push_back(id);
        if self.finished.len() > self.config.max_finished
            && let Some(oldest) = self.finished.pop_front()
        {
            self.applications.remove(&oldest);
        }
    }
}

fn retry_or_give_up(application: &mut Application, allowed: u32, reason: &str, now: Now) {
    let window = application.submission.failure_window;
    let failures = application
        .attempts()
        .filter_map(|attempt| attempt.blamed_at)
        .filter(|&at| window.is_none_or(|window| now.instant - at <= window))
        .count();
    let AttemptId { application: id, attempt: made } = application.attempt.id;
    let can_launch = application.submission.master_size.is_some();
    if can_launch && failures < allowed as usize && made < MAX_ATTEMPTS_OF_ANY_KIND {
        let next = Attempt::new(id.attempt(made + 1), Phase::Waiting, now);
        application.earlier_attempts.push(std::mem::replace(&mut application.attempt, next));
    } else {
        let times = if made == 1 { "once".to_owned() } else { format!("{made} times") };
        application.outcome = Some(Outcome {
            verdict: Verdict::OutOfAttempts,
            diagnostics: format!("{id} failed {times}. The last attempt ended because {reason}"),
            at_ms: now.unix_ms,
        });
    }
}
