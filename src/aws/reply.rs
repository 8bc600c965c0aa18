//! Letting the SDK see only whole replies.
//!
//! Left to itself it waits for ever, holds a reply of any size in memory, and reads a document that just stops as if it
//! had ended there. Every instance after the cut would then look missing.

use aws_smithy_runtime_api::client::{
    http::{HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector},
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
    runtime_components::RuntimeComponents,
};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use quick_xml::events::Event;

use super::transport::Transport;
use crate::timing;

/// Several times the reply for a full batch of the largest instances.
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
pub struct WholeReplies<T>(pub T);

impl HttpClient for WholeReplies<Transport> {
    fn http_connector(&self, settings: &HttpConnectorSettings, components: &RuntimeComponents) -> SharedHttpConnector {
        SharedHttpConnector::new(WholeReplies(self.0.http_connector(settings, components)))
    }
}

impl HttpConnector for WholeReplies<SharedHttpConnector> {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let reply = tokio::time::timeout(timing::REPLY_DEADLINE, read_whole(self.0.call(request)));
        HttpConnectorFuture::new(async move {
            let reply = reply.await.unwrap_or(Err(NoReply::TimedOut));
            reply.map_err(|error| ConnectorError::other(error.into(), None))
        })
    }
}

async fn read_whole(head: HttpConnectorFuture) -> Result<HttpResponse, NoReply> {
    let mut response = head.await.map_err(NoReply::Unreachable)?;
    let status = response.status().as_u16();
    let body = match Limited::new(response.take_body(), MAX_REPLY_MIB << 20).collect().await {
        Ok(body) => body.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => return Err(NoReply::TooLarge),
        Err(_) => return Err(NoReply::Incomplete(status)),
    };
    if !closes_its_root(&body) {
        return Err(NoReply::Incomplete(status));
    }
    *response.body_mut() = body.into();
    Ok(response)
}

/// Looks only at the two ends. No reply of EC2's has an element within that is named like its root.
fn closes_its_root(document: &[u8]) -> bool {
    let mut reader = quick_xml::Reader::from_reader(document);
    loop {
        match reader.read_event() {
            Ok(Event::Start(root)) => {
                let end_tag = [b"</", root.name().as_ref(), b">"].concat();
                return document.trim_ascii_end().ends_with(&end_tag);
            }
            Ok(Event::Empty(_)) => return true,
            Ok(Event::Eof) | Err(_) => return false,
            Ok(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_document_is_whole_only_with_its_last_byte() {
        let whole = "<?xml version=\"1.0\"?>\n<AResponse xmlns=\"x\"><set><item>a</item><none/></set></AResponse>";
        for length in 0..whole.len() {
            assert!(!closes_its_root(&whole.as_bytes()[..length]), "{}", &whole[..length]);
        }
        for document in [whole, &format!("{whole}\r\n"), "<AResponse/>"] {
            assert!(closes_its_root(document.as_bytes()), "{document}");
        }
    }
}
