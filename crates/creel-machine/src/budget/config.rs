use std::time::Duration;

use creel_model::events::budget::BudgetMode;
use creel_model::settings::keys::budget as keys;
use creel_model::{SettingError, Settings};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BudgetConfig {
    pub(super) mode: BudgetMode,
    /// The most that the node advertises, in percent of its own size.
    pub(super) max_percent: u32,
    pub(super) growth_interval: Duration,
    pub(super) warm_up: Duration,
    pub(super) max_cpu_percent: f64,
    pub(super) max_stall_percent: f64,
    pub(super) max_queue_length: usize,
    pub(super) max_queue_wait: Duration,
}

/// The budget is off.
impl Default for BudgetConfig {
    fn default() -> Self {
        Self::read(&Settings::default()).expect("the defaults are valid")
    }
}

impl BudgetConfig {
    pub fn switched_off(self) -> Self {
        Self { mode: BudgetMode::Off, ..self }
    }

    /// `None` if the budget is off.
    pub fn from_settings(settings: &Settings) -> Result<Option<Self>, SettingError> {
        Ok(Some(Self::read(settings)?).filter(|config| config.mode != BudgetMode::Off))
    }

    fn read(settings: &Settings) -> Result<Self, SettingError> {
        let factor: f64 = settings.get(&keys::MAX_OVERCOMMIT)?;
        if !(1.0..=10.0).contains(&factor) {
            return Err(settings.invalid(&keys::MAX_OVERCOMMIT, "it must be from 1 to 10"));
        }
        #[expect(clippy::cast_possible_truncation, reason = "it is from 100 to 1,000")]
        let max_percent = (factor * 100.0).round() as u32;
        let config = Self {
            mode: settings.get(&keys::MODE)?,
            max_percent,
            growth_interval: settings.get(&keys::GROWTH_INTERVAL)?,
            warm_up: settings.get(&keys::WARM_UP)?,
            max_cpu_percent: settings.get(&keys::MAX_CPU_PERCENT)?,
            max_stall_percent: settings.get(&keys::MAX_STALL_PERCENT)?,
            max_queue_length: settings.get(&keys::MAX_QUEUE_LENGTH)?,
            max_queue_wait: settings.get(&keys::MAX_QUEUE_WAIT)?,
        };
        if config.max_queue_length == 0 {
            return Err(settings.invalid(&keys::MAX_QUEUE_LENGTH, "it must be at least 1"));
        }
        Ok(config)
    }
}
