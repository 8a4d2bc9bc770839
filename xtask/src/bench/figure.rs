//! Measurements, and how they are taken and shown.

use std::fmt;

use anyhow::Result;
use serde_json::{Value, json};

/// One quantity, sampled for creel, for its Java peer and for the least that the kernel can do.
/// A rival that was not measured has no samples.
#[derive(Debug, Default)]
pub struct Figure {
    pub name: &'static str,
    pub unit: &'static str,
    pub creel: Vec<f64>,
    pub peer: Vec<f64>,
    pub floor: Vec<f64>,
}

/// Samples the rivals in turn, so that a drift in the machine's speed touches all alike.
/// An extra first round warms them up.
pub fn in_turn<T, const N: usize>(
    rounds: usize,
    mut rivals: [&mut dyn FnMut() -> Result<T>; N],
) -> Result<[Vec<T>; N]> {
    let mut samples = [(); N].map(|()| Vec::new());
    for round in 0..=rounds.min(super::most_rounds()) {
        for (rival, samples) in rivals.iter_mut().zip(&mut samples) {
            let sample = rival()?;
            samples.extend((round > 0).then_some(sample));
        }
    }
    Ok(samples)
}

/// The sample that `percent` of all do not exceed, by nearest rank.
pub fn percentile(samples: &[f64], percent: usize) -> Option<f64> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get((sorted.len() * percent).div_ceil(100).saturating_sub(1)).copied()
}

pub fn median(samples: &[f64]) -> Option<f64> {
    percentile(samples, 50)
}

/// The lower and upper quartiles.
fn spread(samples: &[f64]) -> Option<(f64, f64)> {
    percentile(samples, 25).zip(percentile(samples, 75))
}

impl Figure {
    pub fn to_json(&self) -> Value {
        let Self { name, unit, creel, peer, floor } = self;
        json!({
            "name": name,
            "unit": unit,
            "creel": median(creel),
            "peer": median(peer),
            "floor": median(floor),
            "quartiles": { "creel": spread(creel), "peer": spread(peer), "floor": spread(floor) },
        })
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.unit)?;
        for (who, samples) in [("creel", &self.creel), ("peer", &self.peer), ("floor", &self.floor)]
        {
            let Some((middle, (low, high))) = median(samples).zip(spread(samples)) else {
                continue;
            };
            let count = samples.len();
            write!(f, "\n  {who:<5} {middle:>10.3}  quartiles {low:.3} to {high:.3} of {count}")?;
            if let Some(creel) = median(&self.creel).filter(|_| who != "creel") {
                write!(f, "  creel / {who} = {:.3}", creel / middle)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_has_medians_and_null_for_a_missing_rival() {
        let figure = Figure { creel: vec![9.0, 1.0, 2.0], floor: vec![0.5], ..Figure::default() };
        let json = figure.to_json();
        assert_eq!(
            [&json["creel"], &json["peer"], &json["floor"]],
            [&json!(2.0), &Value::Null, &json!(0.5)]
        );
    }

    #[test]
    fn the_warm_up_round_is_dropped() {
        let mut calls = 1..;
        let [samples] = in_turn(2, [&mut || Ok(calls.next())]).unwrap();
        assert_eq!(samples, [Some(2), Some(3)]);
    }
}
