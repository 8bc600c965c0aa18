//! Letting the SDK see only whole replies.
//!
//! Left to itself the SDK waits for ever, holds a reply of any size in memory, and reads a document that just stops as
//! if it had ended there. Every instance after the cut would then look missing.

use aws_smithy_runtime_api::client::{
    http::{
        HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpClient, SharedHttpConnector,
    },
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
    runtime_components::RuntimeComponents,
};
use futures::StreamExt;
use http_body_util::{BodyExt, LengthLimitError, Limited};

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
    let mut chunks = Limited::new(response.take_body(), MAX_REPLY_MIB << 20).into_data_stream();
    let mut whole = None;
    // The body is read to its very end, so that the connection can be used again.
    while let Some(chunk) = chunks.next().await {
        match chunk {
            Ok(chunk) => whole = whole.or_else(|| trimmed.feed(&chunk)),
            Err(error) if error.is::<LengthLimitError>() => return Err(NoReply::TooLarge),
            Err(_) => break,
        }
    }
    *response.body_mut() = whole.ok_or(NoReply::Incomplete(response.status().as_u16()))?.into();
    Ok(response)
}

#[cfg(test)]
mod tests {
    use aws_sdk_ec2::config::{BehaviorVersion, Builder, Credentials, Region};
    use aws_smithy_runtime_api::client::http::http_client_fn;

    use super::*;
    use crate::aws::ec2::convert;

    /// A server whose one reply has the fields that EC2 sends for an instance.
    #[derive(Debug)]
    struct Server;

    impl HttpConnector for Server {
        fn call(&self, _: HttpRequest) -> HttpConnectorFuture {
            let body = include_str!("../../tests/replies/describe-instances.xml");
            HttpConnectorFuture::ready(Ok(HttpResponse::new(200.try_into().unwrap(), body.into())))
        }
    }

    /// It fails when `convert` comes to read a field that trimming drops.
    #[tokio::test]
    async fn a_trimmed_instance_converts_as_the_whole_one_does() {
        let tag_labels = TagLabelKeys::parse(&["team"]).unwrap();
        let convert_through = async |http: SharedHttpClient| {
            let config = Builder::new().behavior_version(BehaviorVersion::latest()).region(Region::new("us-west-2"));
            let config = config.credentials_provider(Credentials::new("a", "b", None, None, "test")).http_client(http);
            let reply = aws_sdk_ec2::Client::from_conf(config.build()).describe_instances().send().await.unwrap();
            convert::instance(&reply.reservations()[0].instances()[0], &tag_labels).unwrap()
        };
        let transport = http_client_fn(|_, _| SharedHttpConnector::new(Server));
        let trimming = WholeReplies { transport: transport.clone(), tag_labels: tag_labels.clone() };
        assert_eq!(convert_through(SharedHttpClient::new(trimming)).await, convert_through(transport).await);
    }
}
