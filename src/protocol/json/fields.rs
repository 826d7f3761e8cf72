//! The members of an object that the gateway carries without reading them.

use std::sync::Arc;

use indexmap::IndexMap;

use super::{Decode, Flaw, Raw, Reader, Text};

/// What a map spends on a member, beside its name and value.
const MEMBER_BYTES: usize = 64;

/// Members of an object, in their order, each value as the JSON text that arrived. A copy shares them.
#[derive(Clone, Debug, Default)]
pub struct Fields(Option<Arc<IndexMap<Text, Box<str>, foldhash::fast::RandomState>>>);

impl Fields {
    /// The value's JSON.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.as_ref()?.get(name).map(AsRef::as_ref)
    }

    /// Leaves out a value that has no JSON form.
    pub fn insert(&mut self, name: &str, value: &(impl serde::Serialize + ?Sized)) {
        if let Ok(json) = serde_json::to_string(value) {
            self.put(name, &json);
        }
    }

    /// Keeps a member that the gateway does not read. Those of the specification get their one right form.
    #[inline(never)]
    pub(in crate::protocol) fn carry(&mut self, name: &str, json: &mut Reader<'_>) -> Result<(), Flaw> {
        json.count_node()?;
        let Raw(value) = json.read()?;
        let name = if name == "accepted_output_modes" { "acceptedOutputModes" } else { name };
        if value != "null" || !["metadata", "extensions", "name", "description", "acceptedOutputModes"].contains(&name)
        {
            self.put(name, value);
        }
        Ok(())
    }

    /// Adds `members` as an object under `name`, unless there are none.
    pub(in crate::protocol) fn insert_object(&mut self, name: &str, members: &Self) {
        if members.0.is_some() {
            let mut json = Vec::new();
            super::object(&mut json, |out| out.fields(members));
            self.put(name, &String::from_utf8_lossy(&json));
        }
    }

    pub(in crate::protocol) fn raw(&self, name: &str) -> Option<Raw<'_>> {
        self.get(name).map(Raw)
    }

    /// Returns the value's JSON.
    pub fn remove(&mut self, name: &str) -> Option<Box<str>> {
        Arc::make_mut(self.0.as_mut()?).shift_remove(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let members = self.0.as_deref().map(IndexMap::as_slice).unwrap_or_default();
        members.iter().map(|(name, value)| (name.as_str(), value.as_ref()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.as_ref().is_none_or(|members| members.is_empty())
    }

    /// Takes each of `newer`'s members over its own.
    pub fn merge(&mut self, newer: &Self) {
        match self.0 {
            None if !newer.is_empty() => self.clone_from(newer),
            _ => newer.iter().for_each(|(name, value)| self.put(name, value)),
        }
    }

    /// Whether merging `other` would change nothing.
    pub fn includes(&self, other: &Self) -> bool {
        other.iter().all(|(name, value)| self.get(name) == Some(value))
    }

    pub(in crate::protocol) fn size(&self) -> usize {
        self.iter().map(|(name, value)| name.len() + value.len() + MEMBER_BYTES).sum()
    }

    fn put(&mut self, name: &str, json: &str) {
        Arc::make_mut(self.0.get_or_insert_default()).insert(name.into(), json.into());
    }
}

impl PartialEq for Fields {
    fn eq(&self, other: &Self) -> bool {
        self.includes(other) && other.includes(self)
    }
}

impl Decode<'_> for Fields {
    fn decode(json: &mut Reader<'_>) -> Result<Self, Flaw> {
        let mut fields = Self::default();
        json.object("an object", |name, json| {
            json.count_node()?;
            json.read().map(|Raw(value)| fields.put(name, value))
        })?;
        Ok(fields)
    }
}
