//! The signed link to a handoff's reply page, which is all the credential that its reader has.

use std::time::Duration;

use ring::hmac;
use subtle::ConstantTimeEq;

use super::Origin;
use crate::broker::Broker;
use crate::channels::Handled;
use crate::model::{Handoff, Id, Reason, Timestamp};
use crate::protocol::Error;

pub const REPLY_PATH: &str = "/reply/";
const LONGEST_LIFE: Duration = Duration::from_hours(7 * 24);

impl Broker {
    pub(super) fn reply_link(&self, handoff: &Handoff) -> String {
        let expires = Timestamp::now() + handoff.patience.min(LONGEST_LIFE);
        format!("{}{REPLY_PATH}{}", self.public_url(), self.link_token(handoff, expires))
    }

    /// The open handoff that a link's last segment is good for. `submission` names a form that may be sent twice.
    pub async fn follow_reply_link(&self, token: &str, submission: &str) -> Result<Option<(Id, Origin)>, Error> {
        let mut fields = token.split('.');
        let (id, expires) =
            (fields.next().and_then(|id| id.parse().ok()), fields.next().and_then(|end| end.parse().ok()));
        let expires = expires.map(Timestamp::from_millis).filter(|expires| Timestamp::now() < *expires);
        let Some((id, expires)) = id.zip(expires) else { return Ok(None) };
        let handoff = match self.open_handoff(id).await {
            Err(error) if error.reason() != Some(Reason::Overloaded) => return Ok(None),
            found => found?,
        };
        let is_genuine = bool::from(self.link_token(&handoff, expires).as_bytes().ct_eq(token.as_bytes()));
        let cause = Some(Handled(format!("{id} form {:x}", xxhash_rust::xxh3::xxh3_128(submission.as_bytes()))));
        Ok(is_genuine.then_some((
            id,
            Origin {
                place: "on the reply page".into(),
                moves: Some(handoff.moved_from.len()),
                cause,
                is_visible: false,
            },
        )))
    }

    /// It is bound to the destination, so a move ends the links that were sent before it.
    fn link_token(&self, handoff: &Handoff, expires: Timestamp) -> String {
        let named = format!("{}.{}", handoff.id, expires.millis());
        let tag = hmac::sign(&self.link_key, format!("{named} {}", handoff.moved_from.len()).as_bytes());
        format!("{named}.{}", hex::encode(&tag.as_ref()[..16]))
    }
}
