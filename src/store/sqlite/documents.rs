//! Reading documents, and removing those that have expired.

use rusqlite::{Connection, OptionalExtension};

use super::columns::{Conditions, all, row_limit};
use crate::model::Timestamp;
use crate::store::{Document, DocumentQuery, Expectation, Order, Result};

pub(super) fn list(db: &Connection, DocumentQuery { from, to, order, limit }: DocumentQuery) -> Result<Vec<Document>> {
    let mut conditions = Conditions::new("TRUE");
    conditions.and("key >= ?", Some(from)).and("key < ?", Some(to));
    let (index, order) = match order {
        Order::Rising => ("", "key"),
        Order::Falling => ("", "key DESC"),
        Order::DueBy(moment) => {
            conditions.and("due <= ?", Some(moment.millis()));
            ("INDEXED BY documents_by_due", "due")
        }
    };
    let limit = conditions.bind(row_limit(limit));
    let sql = format!(
        "SELECT key, version, due, expires, body FROM documents {index} WHERE {} ORDER BY {order} LIMIT {limit}",
        conditions.sql
    );
    all(db, &sql, conditions.params(), document_from)
}

pub(super) fn document_from(row: &rusqlite::Row<'_>) -> rusqlite::Result<Document> {
    let body = row.get::<_, Vec<u8>>(4)?.into();
    Ok(Document { key: row.get(0)?, version: row.get(1)?, due: row.get(2)?, expires: row.get(3)?, body })
}

pub(super) fn all_hold(db: &Connection, expectations: &[Expectation]) -> Result<bool> {
    for Expectation { key, version } in expectations {
        let mut statement = db.prepare_cached("SELECT version FROM documents WHERE key = ?")?;
        if statement.query_row([key], |row| row.get(0)).optional()? != *version {
            return Ok(false);
        }
    }
    Ok(true)
}

pub(super) fn forget_expired(db: &Connection, now: Timestamp, limit: usize) -> Result<usize> {
    let sql = "DELETE FROM documents WHERE key IN (SELECT key FROM documents WHERE expires <= ? LIMIT ?)";
    Ok(db.execute(sql, [now.millis(), row_limit(limit)])?)
}
