//! A container's life as a state machine. The driver does what it says, and reports back.
//!
//! ```text
//! Localizing -> Scheduled -> Launching -> Running -> Exited -> CleanedUp
//! ```
//!
//! A failure or a stop leads from the first two straight to `Exited`. A launch is never abandoned,
//! since its process may exist already: a stop waits for its outcome.

use creel_model::ExitStatus;
use serde::{Deserialize, Serialize};

/// How a container ended, or is to end, and why.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub exit_status: ExitStatus,
    pub diagnostics: String,
}

impl Ending {
    pub fn new(exit_status: ExitStatus, diagnostics: impl Into<String>) -> Self {
        Self { exit_status, diagnostics: diagnostics.into() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Cause {
    /// The node decided, whatever the process's own code was.
    Imposed(Ending),
    /// The process ended by itself, with this code if it is known.
    Exited(Option<i32>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Input {
    Localized,
    Admitted,
    Started,
    /// Localization, admission or the launch failed.
    Failed(Ending),
    Stop(Ending),
    GraceOver,
    Exited(Option<i32>),
    CleanedUp,
}

/// `Admit`, `Launch` and `CleanUp` each replace the step that is under way.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    Admit,
    Launch,
    /// Send SIGTERM, and report when the grace is over.
    Terminate,
    /// Send SIGKILL, and report again if the container is still there after a while.
    Kill,
    CleanUp(Cause),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Localizing,
    Scheduled,
    Launching,
    Running,
    Exited,
    CleanedUp,
}

#[derive(Debug)]
pub struct Lifecycle {
    stage: Stage,
    /// The first reason given for stopping it.
    stop: Option<Ending>,
}

impl Lifecycle {
    pub fn at(stage: Stage) -> Self {
        Self { stage, stop: None }
    }

    pub fn stage(&self) -> Stage {
        self.stage
    }

    pub fn handle(&mut self, input: Input) -> Option<Action> {
        use Stage::{CleanedUp, Exited, Launching, Localizing, Running, Scheduled};
        let (stage, action) = match (self.stage, input) {
            (Localizing, Input::Localized) => (Scheduled, Some(Action::Admit)),
            (Scheduled, Input::Admitted) => (Launching, Some(Action::Launch)),
            (Launching, Input::Started) => {
                (Running, self.stop.is_some().then_some(Action::Terminate))
            }
            (Localizing | Scheduled, Input::Stop(ending))
            | (Localizing | Scheduled | Launching, Input::Failed(ending)) => {
                (Exited, Some(Action::CleanUp(Cause::Imposed(self.stop.take().unwrap_or(ending)))))
            }
            (stage @ (Launching | Running), Input::Stop(ending)) if self.stop.is_none() => {
                self.stop = Some(ending);
                (stage, (stage == Running).then_some(Action::Terminate))
            }
            (Running, Input::GraceOver) if self.stop.is_some() => (Running, Some(Action::Kill)),
            (Running, Input::Exited(code)) => (
                Exited,
                Some(Action::CleanUp(self.stop.take().map_or(Cause::Exited(code), Cause::Imposed))),
            ),
            (Exited, Input::CleanedUp) => (CleanedUp, None),
            (stage, _) => (stage, None),
        };
        self.stage = stage;
        action
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn ending(status: i32) -> Ending {
        Ending::new(ExitStatus(status), "why")
    }

    fn actions(inputs: impl IntoIterator<Item = Input>) -> Vec<Action> {
        let mut lifecycle = Lifecycle::at(Stage::Localizing);
        inputs.into_iter().filter_map(|input| lifecycle.handle(input)).collect()
    }

    #[test]
    fn a_stop_during_the_launch_waits_for_the_process_and_overrides_its_code() {
        use Input::{Admitted, Exited, GraceOver, Localized, Started, Stop};
        let inputs = [
            Localized,
            Admitted,
            Stop(ending(-105)),
            Started,
            Stop(ending(-106)),
            GraceOver,
            Exited(Some(0)),
        ];
        let cleanup = Action::CleanUp(Cause::Imposed(ending(-105)));
        assert_eq!(
            actions(inputs),
            [Action::Admit, Action::Launch, Action::Terminate, Action::Kill, cleanup]
        );
    }

    #[test]
    fn a_stop_before_the_launch_prevents_it() {
        let inputs = [Input::Stop(ending(-106)), Input::Localized, Input::Admitted];
        assert_eq!(actions(inputs), [Action::CleanUp(Cause::Imposed(ending(-106)))]);
    }

    proptest! {
        #[test]
        fn in_any_order_it_launches_once_and_cleans_up_once_and_last(
            inputs in prop::collection::vec(
                prop::sample::select(vec![
                    Input::Localized, Input::Admitted, Input::Started, Input::Failed(ending(-1000)),
                    Input::Stop(ending(-105)), Input::GraceOver, Input::Exited(Some(1)), Input::CleanedUp,
                ]),
                0..40,
            )
        ) {
            let actions = actions(inputs);
            prop_assert!(actions.iter().filter(|action| **action == Action::Launch).count() <= 1);
            let cleanup = actions.iter().position(|action| matches!(action, Action::CleanUp(_)));
            prop_assert!(cleanup.is_none_or(|position| position + 1 == actions.len()));
        }
    }
}
