//! Letting the SDK see only whole replies.
//!
//! Left to itself it waits for ever, holds a reply of any size in memory, and reads a document that just stops as if it
//! had ended there. Every instance after the cut would then look missing.

use std::io;

use aws_smithy_runtime_api::client::{
    http::{
        HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpClient, SharedHttpConnector,
    },
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
    runtime_components::RuntimeComponents,
};
use futures::TryStreamExt;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use quick_xml::events::Event;
use tokio_util::io::StreamReader;

use super::trimming::Trimmed;
use crate::{model::tag_labels::TagLabelKeys, timing};

/// The size limit of a reply. It is several times the reply for a full batch of the largest instances.
const MAX_REPLY_MIB: usize = 64;

/// Why a request that was signed has no reply to read.
#[derive(Debug, thiserror::Error)]
pub enum NoReply {
    #[error("cannot send the request")]
    Unreachable(#[source] ConnectorError),
    #[error("no answer in {:?}", timing::REPLY_DEADLINE)]
    TimedOut,
    #[error("the reply is larger than {MAX_REPLY_MIB} MiB")]
    TooLarge,
    #[error("the reply, with HTTP status {0}, is not a whole XML document")]
    Incomplete(u16),
}

/// Wraps the transport, and each connector that the transport makes.
#[derive(Debug)]
pub struct WholeReplies<T> {
    pub transport: T,
    pub tag_labels: TagLabelKeys,
}

impl HttpClient for WholeReplies<SharedHttpClient> {
    fn http_connector(&self, settings: &HttpConnectorSettings, components: &RuntimeComponents) -> SharedHttpConnector {
        let transport = self.transport.http_connector(settings, components);
        SharedHttpConnector::new(WholeReplies { transport, tag_labels: self.tag_labels.clone() })
    }
}

impl HttpConnector for WholeReplies<SharedHttpConnector> {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let reply = read_whole(self.transport.call(request), Trimmed::new(self.tag_labels.clone()));
        let reply = tokio::time::timeout(timing::REPLY_DEADLINE, reply);
        HttpConnectorFuture::new(async move {
            let reply = reply.await.unwrap_or(Err(NoReply::TimedOut));
            reply.map_err(|error| ConnectorError::other(error.into(), None))
        })
    }
}

async fn read_whole(head: HttpConnectorFuture, mut trimmed: Trimmed) -> Result<HttpResponse, NoReply> {
    let mut response = head.await.map_err(NoReply::Unreachable)?;
    let body = Limited::new(response.take_body(), MAX_REPLY_MIB << 20).into_data_stream().map_err(io::Error::other);
    let mut reader = quick_xml::Reader::from_reader(StreamReader::new(body));
    reader.config_mut().allow_dangling_amp = true;
    let mut whole = None;
    let mut buffer = Vec::new();
    // It is read to its very end, so that the connection can be used again.
    loop {
        match reader.read_event_into_async(&mut buffer).await {
            Ok(Event::Eof) => break,
            Ok(event) => whole = whole.or_else(|| trimmed.add(event)),
            Err(quick_xml::Error::Io(error)) if error.get_ref().is_some_and(|cause| cause.is::<LengthLimitError>()) => {
                return Err(NoReply::TooLarge);
            }
            Err(_) => break,
        }
        buffer.clear();
    }
    *response.body_mut() = whole.ok_or(NoReply::Incomplete(response.status().as_u16()))?.into();
    Ok(response)
}
