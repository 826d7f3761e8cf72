//! A post's files, from the disk and back to it.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use serde_json::{Value, json};

use crate::cli::output;

pub(super) fn attach(path: &Path) -> Result<Value> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let name = path.file_name().map(|name| name.to_string_lossy());
    Ok(json!({"name": name, "bytes": BASE64_STANDARD.encode(bytes)}))
}

/// The names are other people's, so each is put after its number, stays within `folder` and replaces no file.
pub(super) fn save(parts: &Value, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    for (part, number) in parts.as_array().into_iter().flatten().zip(1..) {
        let (content, usual_name) = match (part["raw"].as_str(), part["text"].as_str()) {
            (Some(raw), _) => (decode(raw).with_context(|| format!("file {number} is not base64"))?, "file"),
            (None, Some(text)) => (text.into(), "file"),
            (None, None) => (serde_json::to_vec_pretty(part.get("data").unwrap_or(part))?, "part.json"),
        };
        let name = part["filename"].as_str().filter(|_| part["url"].is_null()).unwrap_or(usual_name);
        let name = name.replace(|mark: char| !mark.is_alphanumeric() && !"._- ".contains(mark), "_");
        let path =
            folder.join(format!("{number}-{}", &name[name.ceil_char_boundary(name.len().saturating_sub(200))..]));
        let written = File::create_new(&path).and_then(|mut file| file.write_all(&content));
        written.with_context(|| format!("cannot write {}", path.display()))?;
        output::note(format_args!("Saved {}.", path.display()));
    }
    Ok(())
}

/// Protobuf's JSON allows either alphabet, with or without padding.
fn decode(base64: &str) -> Result<Vec<u8>, base64::DecodeError> {
    BASE64_STANDARD_NO_PAD.decode(base64.trim_end_matches('=').replace('-', "+").replace('_', "/"))
}
