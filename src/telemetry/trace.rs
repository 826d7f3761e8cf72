//! W3C trace context.

use hex::FromHex;
use serde::{Deserialize, Serialize};

const SAMPLED: u8 = 1;

/// One span's place in its trace. A run's is stored with it, so it is the same after a restart and at every node.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TraceContext {
    pub(super) id: [u8; 16],
    pub(super) span: u64,
    pub(super) parent: Option<u64>,
    pub(super) flags: u8,
}

impl TraceContext {
    /// The first span of a new trace, which is sampled with the probability `sample`.
    pub fn root(sample: f64) -> Self {
        let is_sampled = sample >= 1.0 || rand::random::<f64>() < sample;
        Self { id: rand::random(), span: new_span(), parent: None, flags: if is_sampled { SAMPLED } else { 0 } }
    }

    pub fn child(self) -> Self {
        Self { span: new_span(), parent: Some(self.span), ..self }
    }

    pub fn is_sampled(self) -> bool {
        self.flags & SAMPLED != 0
    }

    pub fn trace_id(self) -> String {
        hex::encode(self.id)
    }

    pub fn from_traceparent(header: &[u8]) -> Option<Self> {
        let mut fields = header.split(|byte| *byte == b'-');
        let (version, id, span, flags) = (fields.next()?, fields.next()?, fields.next()?, fields.next()?);
        let (id, span) = (<[u8; 16]>::from_hex(id).ok()?, u64::from_be_bytes(FromHex::from_hex(span).ok()?));
        let [flags] = <[u8; 1]>::from_hex(flags).ok()?;
        let is_valid = version.len() == 2 && version != b"ff" && span != 0 && id != [0; 16];
        is_valid.then_some(Self { id, span, parent: None, flags })
    }

    pub fn traceparent(self) -> [u8; 55] {
        let mut text = *b"00-................................-................-..";
        let _ = hex::encode_to_slice(self.id, &mut text[3..35]);
        let _ = hex::encode_to_slice(self.span.to_be_bytes(), &mut text[36..52]);
        let _ = hex::encode_to_slice([self.flags], &mut text[53..]);
        text
    }
}

/// Zero is no span's id.
fn new_span() -> u64 {
    rand::random::<u64>() | 1
}
