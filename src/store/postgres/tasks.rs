//! Reading tasks.

use std::collections::HashMap;

use tokio_postgres::Row;

use super::PostgresStore;
use super::connection::Conditions;
use super::rows::{TaskRow, blob, text};
use crate::model::{Id, Owner, Principal, Thread, Timestamp};
use crate::protocol::TaskState;
use crate::store::reading::{PAGE_BYTES, Page, row_limit};
use crate::store::{Conversation, Cursor, Cutoffs, Result, TaskList, TaskQuery, TaskRecord};

/// An owner is its caller's name, alone or before a space. `!` is the next character after the space.
pub(super) const HAS_CALLER: &str = "owner >= ? AND owner < ? || '!'";
/// The organization of the caller or of the agent.
pub(super) const HAS_PARTY: &str = "? IN (split_part(owner, '/', 1), split_part(agent, '/', 1))";
pub(super) const IN_THREAD: &str = "FROM tasks WHERE context = $1 AND owner || '' = $2 AND agent || '' = $3";
/// What reading a task brings over the connection.
const SIZE: &str = "(octet_length(body) + (SELECT coalesce(sum(octet_length(events)), 0) FROM task_events WHERE task = tasks.id))::bigint";

pub(super) fn ids(rows: Vec<Row>) -> Result<Vec<Id>> {
    rows.iter().map(|row| Ok(Id::from_halves(row.try_get(0)?, row.try_get(1)?))).collect()
}

impl PostgresStore {
    pub(super) async fn by_serials(&self, serials: &[i64]) -> Result<HashMap<i64, TaskRecord>> {
        let sql = "SELECT tasks, ARRAY(SELECT events FROM task_events WHERE task = tasks.id ORDER BY id)
                   FROM tasks WHERE id = ANY ($1)";
        let read = |row: Row| {
            let record = row.try_get::<_, TaskRow>(0)?.into_record(row.try_get(1)?, &self.sealing)?;
            Ok((record.id.serial(), record))
        };
        self.member.query(sql, &[&serials]).await?.into_iter().map(read).collect()
    }

    /// The first of these tasks, and as many more as make a page. Each row begins with a serial and a size.
    async fn first_page_of(&self, rows: &[Row]) -> Result<HashMap<i64, TaskRecord>> {
        let (mut serials, mut bytes) = (Vec::new(), 0);
        for row in rows {
            serials.extend((bytes <= PAGE_BYTES).then_some(row.try_get::<_, i64>(0)?));
            bytes += row.try_get::<_, i64>(1)?.cast_unsigned() as usize;
        }
        self.by_serials(&serials).await
    }

    pub(super) async fn list_tasks(&self, query: &TaskQuery) -> Result<TaskList> {
        let mut conditions = Conditions::new("phase = 1");
        // With a context, the other two are kept from their index, which could lead through every task of the owner.
        let [agent_is, owner_is] =
            if query.context.is_some() { ["agent || '' = ?", "owner || '' = ?"] } else { ["agent = ?", "owner = ?"] };
        conditions
            .and_text(agent_is, query.agent.as_ref())
            .and_text(owner_is, query.owner.as_ref().map(Owner::key))
            .and_text(HAS_CALLER, query.caller.as_ref())
            .and_text(HAS_PARTY, query.org.as_ref())
            .and("context = ?", query.context.as_ref().map(blob))
            .and("state = ?", query.state.map(|state| state as i16))
            .and("updated >= ?", query.updated_since.map(Timestamp::millis));
        let count = format!("SELECT count(*) FROM tasks WHERE {}", conditions.sql);
        let total = self.all(&count, &conditions.params()).await?.pop().unwrap_or_default();
        if total == 0 {
            return Ok(TaskList::default());
        }
        let (updated, serial) = query.after.map_or((i64::MAX, 0), |cursor| (cursor.updated.millis(), cursor.serial));
        let [updated, serial, limit] =
            [updated, serial, row_limit(query.limit.saturating_add(1))].map(|value| conditions.bind(value));
        let sql = format!(
            "SELECT id, {SIZE}, updated FROM tasks WHERE {} AND (updated, id) < ({updated}, {serial})
             ORDER BY updated DESC, id DESC LIMIT {limit}",
            conditions.sql
        );
        let rows = self.member.query(&sql, &conditions.params()).await?;
        let (mut page, mut read) = (Page::new(query, total), HashMap::new());
        for (index, row) in rows.iter().enumerate() {
            let cursor = Cursor { serial: row.try_get(0)?, updated: Timestamp::from_millis(row.try_get(2)?) };
            if !page.takes(cursor) {
                break;
            }
            if !read.contains_key(&cursor.serial) {
                read = self.first_page_of(&rows[index..rows.len().min(query.limit)]).await?;
            }
            page.add(read.remove(&cursor.serial));
        }
        Ok(page.list)
    }

    pub(super) async fn latest_in(
        &self,
        owner: &Owner,
        agent: &Principal,
        context: &str,
    ) -> Result<Option<Conversation>> {
        let sql = format!(
            "SELECT id, nonce, state, agent_context, replica {IN_THREAD} AND phase != 0 ORDER BY id + 0 DESC LIMIT 1"
        );
        let rows = self.member.query(&sql, &[&context.as_bytes(), &owner.key().as_str(), &agent.as_str()]).await?;
        let Some(row) = rows.first() else { return Ok(None) };
        let is_asking = TaskState::from_number(row.try_get::<_, i16>(2)?.cast_unsigned().into())
            .is_some_and(TaskState::is_interrupted);
        let at_agent = row.try_get::<_, Option<&[u8]>>(3)?.map(text);
        let replica = row.try_get::<_, Option<&str>>(4)?.map(Into::into);
        Ok(Some(Conversation { at_agent, replica, asking: ids(rows)?.pop().filter(|_| is_asking) }))
    }

    /// Runs a statement whose first four parameters are those of [`IN_THREAD`] and a limit.
    pub(super) async fn query_thread(&self, sql: &str, thread: &Thread, limit: usize) -> Result<Vec<Row>> {
        let Thread { owner, agent, context } = thread;
        self.member.query(sql, &[&context.as_bytes(), &owner.key().as_str(), &agent.as_str(), &row_limit(limit)]).await
    }

    pub(super) async fn in_thread(&self, thread: &Thread, limit: usize) -> Result<Vec<TaskRecord>> {
        let sql = format!("SELECT id, {SIZE} {IN_THREAD} ORDER BY id + 0 DESC LIMIT $4");
        let mut records: Vec<_> =
            self.first_page_of(&self.query_thread(&sql, thread, limit).await?).await?.into_values().collect();
        records.sort_by_key(|record| std::cmp::Reverse(record.id));
        Ok(records)
    }

    /// Steps through the index one agent and owner at a time, so that it reads no task that stays.
    pub(super) async fn expired(&self, cutoffs: &Cutoffs, limit: usize) -> Result<Vec<Id>> {
        let sql = "WITH RECURSIVE groups AS (
                (SELECT agent, owner FROM tasks ORDER BY agent, owner LIMIT 1)
                UNION ALL SELECT next.* FROM groups, LATERAL (
                    SELECT agent, owner FROM tasks WHERE (agent, owner) > (groups.agent, groups.owner) ORDER BY agent, owner LIMIT 1
                ) AS next
            )
            SELECT old.* FROM groups, LATERAL (
                SELECT id, nonce FROM tasks WHERE agent = groups.agent AND owner = groups.owner AND state IN (3, 4, 5, 7)
                AND updated < coalesce(($2::bigint[])[array_position($1::text[], groups.agent)], $3)
                AND NOT EXISTS (SELECT FROM deliveries WHERE task = tasks.id AND due IS NOT NULL) LIMIT $4
            ) AS old LIMIT $4";
        let own = cutoffs.by_agent.iter().filter(|(_, cutoff)| **cutoff != cutoffs.otherwise);
        let (agents, moments): (Vec<_>, Vec<_>) = own.map(|(agent, cutoff)| (agent.as_str(), cutoff.millis())).unzip();
        ids(self.member.query(sql, &[&agents, &moments, &cutoffs.otherwise.millis(), &row_limit(limit)]).await?)
    }
}
