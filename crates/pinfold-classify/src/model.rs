//! A small neural network over sparse features, run straight from its bytes.
//!
//! Each known feature has a row of weights. The rows of the features at hand are summed; the first part of the sum
//! goes straight to the outputs, and the rest through a hidden layer.
//!
//! The bytes are little-endian: the counts of features, outputs and hidden units and the scale of the rows (`u32`,
//! `u32`, `u32`, `f32`); the bias of a row's sum and the hidden layer's weights by unit (`f32`); the features' keys in
//! order (`u32`); and their rows (`i8`).

/// One thing that a model sees.
#[derive(Clone, Copy, Debug)]
pub struct Feature<'a> {
    /// A hash of what it is.
    pub key: u32,
    /// How strongly it is there.
    pub value: f32,
    pub(crate) source: Source<'a>,
}

/// Where a feature came from, for the evidence.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Source<'a> {
    Verb(&'a str),
    Name(&'a str),
    Server(&'a str),
    Description(&'a str),
    Argument(&'a str),
    Choice(&'a str),
    Siblings,
    Shape,
}

/// Weights, borrowed from their bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Model<'a> {
    outputs: usize,
    scale: f32,
    bias: &'a [[u8; 4]],
    hidden: &'a [[u8; 4]],
    keys: &'a [[u8; 4]],
    rows: &'a [u8],
}

/// A model's answer.
pub(crate) struct Prediction {
    /// One for each output.
    pub(crate) logits: Vec<f32>,
    /// Whether each hidden unit fired.
    active: Vec<bool>,
}

impl<'a> Model<'a> {
    /// Reads a model, and returns the bytes after it.
    pub fn read(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (&[features, outputs, units, scale], words) = bytes.as_chunks().0.split_first_chunk()?;
        let [features, outputs, units] = [features, outputs, units].map(|count| u32::from_le_bytes(count) as usize);
        let (bias, words) = words.split_at_checked(outputs + units)?;
        let (hidden, words) = words.split_at_checked(outputs * units)?;
        let (keys, words) = words.split_at_checked(features)?;
        let (rows, rest) = words.as_flattened().split_at_checked((features * bias.len()).next_multiple_of(4))?;
        Some((Self { outputs, scale: f32::from_le_bytes(scale), bias, hidden, keys, rows }, rest))
    }

    pub(crate) fn predict(&self, features: &[Feature]) -> Prediction {
        let mut sums: Vec<f32> = floats(self.bias).collect();
        for feature in features {
            let value = feature.value * self.scale;
            sums.iter_mut().zip(self.row(feature.key)).for_each(|(sum, weight)| *sum += value * weight);
        }
        let units = sums.split_off(self.outputs);
        for (unit, weights) in units.iter().zip(self.hidden_rows()).filter(|(unit, _)| **unit > 0.0) {
            sums.iter_mut().zip(floats(weights)).for_each(|(sum, weight)| *sum += unit * weight);
        }
        Prediction { logits: sums, active: units.iter().map(|unit| *unit > 0.0).collect() }
    }

    /// How much each feature pushed the sum of some outputs. With the same units firing the model is linear, so this is exact.
    pub(crate) fn contributions(&self, features: &[Feature], prediction: &Prediction, outputs: &[usize]) -> Vec<f32> {
        let direct = (0..self.outputs).map(|index| f32::from(outputs.contains(&index)));
        let through_units = self.hidden_rows().zip(&prediction.active).map(|(weights, active)| {
            outputs.iter().filter(|_| *active).filter_map(|output| floats(weights).nth(*output)).sum()
        });
        let slopes: Vec<f32> = direct.chain(through_units).collect();
        let push = |feature: &Feature| self.row(feature.key).zip(&slopes).map(|(w, slope)| w * slope).sum::<f32>();
        features.iter().map(|feature| push(feature) * feature.value * self.scale).collect()
    }

    /// A feature's weights, or none if training never met it.
    fn row(&self, key: u32) -> impl Iterator<Item = f32> {
        let index = self.keys.binary_search_by_key(&key, |bytes| u32::from_le_bytes(*bytes)).ok();
        let width = self.bias.len();
        let row = index.and_then(|index| self.rows.get(index * width..(index + 1) * width));
        row.unwrap_or_default().iter().map(|byte| f32::from(byte.cast_signed()))
    }

    fn hidden_rows(&self) -> impl Iterator<Item = &'a [[u8; 4]]> {
        self.hidden.chunks_exact(self.outputs.max(1))
    }
}

fn floats(words: &[[u8; 4]]) -> impl Iterator<Item = f32> {
    words.iter().map(|bytes| f32::from_le_bytes(*bytes))
}

/// A logit as a chance. It uses only arithmetic that IEEE 754 fixes, unlike `exp`, so that answers and weights are
/// the same on every machine.
pub fn sigmoid(logit: f32) -> f32 {
    let base = 1.0 - f64::from(logit.clamp(-30.0, 30.0)) / 4096.0;
    (1.0 / (1.0 + (0..12).fold(base, |power, _| power * power))) as f32
}
