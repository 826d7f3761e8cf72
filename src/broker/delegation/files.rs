//! The files that go with a delegation.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Invocation, invalid};
use crate::config::{Limits, Size};
use crate::model::{Reason, Refusal};
use crate::protocol::{Error, Parts};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Give one of bytes, text and link.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct File {
    name: Option<String>,
    media_type: Option<String>,
    /// Its content, in base64.
    bytes: Option<String>,
    /// Its content, if that is text.
    text: Option<String>,
    /// The link of an artifact in an earlier result, whose content is then sent.
    link: Option<String>,
}

/// Refuses the whole set, or none of it.
pub(in crate::broker) fn check_files(sizes: &[usize], limits: &Limits) -> Result<(), Refusal> {
    let too_large = |what: &str, setting: &str, limit: String| {
        Err(Reason::TooLarge.because(format!("{what} limits.{setting}, {limit}; nothing was sent")))
    };
    let exceeds = |size: usize, limit: Size| size > limit.0;
    match sizes.iter().position(|size| exceeds(*size, limits.max_file)) {
        _ if sizes.len() > limits.max_files => {
            too_large("there are more files than", "max_files", limits.max_files.to_string())
        }
        Some(index) => {
            too_large(&format!("file {} is larger than", index + 1), "max_file", limits.max_file.to_string())
        }
        None if exceeds(sizes.iter().sum(), limits.max_files_total) => {
            too_large("the files together are larger than", "max_files_total", limits.max_files_total.to_string())
        }
        None => Ok(()),
    }
}

/// For a message that the gateway puts together, which no request has had to hold.
pub(super) fn check_size(parts: &Parts, limits: &Limits) -> Result<(), Refusal> {
    let advice = || format!("the message is larger than limits.max_request, {}; nothing was sent", limits.max_request);
    if parts.size() > limits.max_request.0 { Err(Reason::TooLarge.because(advice())) } else { Ok(()) }
}

impl Invocation {
    /// Files that are kept, to go with later calls.
    pub async fn gather(&mut self, files: Vec<File>) -> Result<Parts, Error> {
        let parts = self.compose("", files).await?.attachments();
        Ok(check_files(&parts.file_sizes(), &self.broker.directory.load().config.limits).map(|()| parts)?)
    }

    /// The parts of a message with this text and these files.
    pub(super) async fn compose(&mut self, text: &str, files: Vec<File>) -> Result<Parts, Error> {
        let (mut parts, limits) = (Parts::text(text), self.broker.directory.load().config.limits.clone());
        check_files(&vec![0; files.iter().filter(|file| file.link.is_some()).count()], &limits)?;
        for (index, File { name, media_type, bytes, text, link }) in files.into_iter().enumerate() {
            let file =
                |base64: &str, otherwise| Parts::file(name.as_deref(), media_type.as_deref().or(otherwise), base64);
            parts.append(&match (bytes, text, link) {
                (Some(mut bytes), None, None) => {
                    // The `base64` command breaks its lines.
                    if memchr::memchr(b'\n', bytes.as_bytes()).is_some() {
                        bytes.retain(|digit| !digit.is_ascii_whitespace());
                    }
                    std::io::copy(
                        &mut base64::read::DecoderReader::new(bytes.as_bytes(), &BASE64),
                        &mut std::io::sink(),
                    )
                    .map_err(|cause| invalid(format!("files[{index}].bytes is not base64: {cause}")))?;
                    bytes.extend(std::iter::repeat_n('=', bytes.len().wrapping_neg() % 4));
                    file(&bytes, None)
                }
                (None, Some(text), None) => file(&BASE64_STANDARD.encode(text), Some("text/plain")),
                (None, None, Some(link)) => {
                    // A short link can stand for much content.
                    let artifact = self.broker.follow_link(&self.caller, &link).await?;
                    self.lease.try_grow(artifact.size(), limits.max_buffered.0)?;
                    artifact.parts
                }
                _ => return Err(invalid(format!("files[{index}] needs exactly one of bytes, text and link"))),
            });
            check_size(&parts, &limits)?;
        }
        Ok(parts)
    }
}
