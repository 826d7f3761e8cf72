//! Reading the outbox.

use rusqlite::{Connection, params};

use super::columns::{id_at, row_limit};
use crate::model::Id;
use crate::store::reading::DELIVERY_BYTES;
use crate::store::{Delivery, DeliveryQuery, Result, Schedule};

pub(super) const COLUMNS: &str =
    "id, nonce, task, task_nonce, lane, attempts, due, give_up_at, last_error, destination";

pub(super) fn list(db: &Connection, query: &DeliveryQuery, limit: usize) -> Result<Vec<Delivery>> {
    let (body, condition, value): (_, _, rusqlite::types::Value) = match query {
        DeliveryQuery::Pending { lane } => ("body", "lane = ? AND (due IS NULL) = 0", lane.to_string().into()),
        DeliveryQuery::All { lane } => ("body", "lane = ?", lane.to_string().into()),
        DeliveryQuery::Troubled { after } => {
            ("x''", "id > ? AND last_error IS NOT NULL", after.map_or(0, Id::serial).into())
        }
    };
    let mut statement =
        db.prepare_cached(&format!("SELECT {COLUMNS}, {body} FROM deliveries WHERE {condition} ORDER BY id LIMIT ?"))?;
    let mut rows = statement.query(params![value, row_limit(limit)])?;
    let (mut deliveries, mut bytes) = (Vec::new(), 0);
    while (bytes < DELIVERY_BYTES || matches!(query, DeliveryQuery::All { .. }))
        && let Some(row) = rows.next()?
    {
        let delivery = delivery_from(row)?;
        bytes += delivery.body.len();
        deliveries.push(delivery);
    }
    Ok(deliveries)
}

/// The body follows the [`COLUMNS`].
pub(super) fn delivery_from(row: &rusqlite::Row<'_>) -> rusqlite::Result<Delivery> {
    Ok(Delivery {
        id: id_at(row, 0)?,
        task: id_at(row, 2).ok(),
        lane: row.get::<_, String>(4)?.into(),
        schedule: Schedule {
            attempts: row.get(5)?,
            due: row.get(6)?,
            give_up_at: row.get(7)?,
            last_error: row.get(8)?,
        },
        destination: row.get::<_, Vec<u8>>(9)?.into(),
        body: row.get::<_, Vec<u8>>(10)?.into(),
    })
}
