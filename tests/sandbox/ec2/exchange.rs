//! One request and its reply, however they travel: the buckets, the injected faults and the call log.

use http::StatusCode;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    CUT, Call, Cloud, DENIED, FLOOD, HANG, LOST, THROTTLED,
    actions::Answer,
    elb, is_write,
    wire::{self, Query, Refusal, refuse},
};

/// A call of the Query API.
pub struct Request {
    pub query: Query,
    /// The signature's key, region and service.
    pub signed: [String; 3],
    source_account: Option<String>,
    /// The buckets go by this time. Calls are served one at a time here, but in AWS none waits for another.
    pub arrived: Instant,
}

/// What the caller gets.
pub enum Reply {
    Body(StatusCode, String),
    Silence,
    /// A body that never ends.
    Flood,
}

impl Request {
    /// `header` gives the value of a header by its name.
    pub fn parse<'a>(header: impl Fn(&str) -> Option<&'a str>, body: &[u8]) -> Self {
        let credential = header("authorization").and_then(|text| text.split("Credential=").nth(1));
        let scope: Vec<&str> = credential.unwrap_or("////").split('/').collect();
        Self {
            query: Query(url::form_urlencoded::parse(body).into_owned().collect()),
            signed: [0, 2, 3].map(|part| scope[part].into()),
            source_account: header("x-amz-source-account").map(Into::into),
            arrived: Instant::now(),
        }
    }

    pub fn action(&self) -> &str {
        self.query.get("Action").unwrap_or_default()
    }

    pub fn is_write(&self) -> bool {
        is_write(self.action())
    }

    pub fn reply(&self, answer: Answer) -> Reply {
        let action = self.action();
        let is_for_elb = self.query.is_for_elb();
        let xml = |body: &Value| wire::xml(body, if is_for_elb { "member" } else { "item" });
        match answer {
            Ok(body) => Reply::Body(StatusCode::OK, format!("<{action}Response>{}</{action}Response>", xml(&body))),
            Err((HANG, _)) => Reply::Silence,
            Err((CUT, _)) => Reply::Body(StatusCode::OK, format!("<{action}Response><requestId>1</requestId>")),
            Err((FLOOD, _)) => Reply::Flood,
            Err((code, message)) => {
                let error = json!({ "Error": { "Code": code, "Message": message } });
                let body = if is_for_elb {
                    json!({ "ErrorResponse": error })
                } else {
                    json!({ "Response": { "Errors": error, "RequestID": fastrand::u64(..) } })
                };
                Reply::Body(status_of(code), xml(&body))
            }
        }
    }
}

fn status_of(code: &str) -> StatusCode {
    match code {
        THROTTLED | "Unavailable" => StatusCode::SERVICE_UNAVAILABLE,
        "InternalError" => StatusCode::INTERNAL_SERVER_ERROR,
        DENIED | elb::DENIED => StatusCode::FORBIDDEN,
        "AuthFailure" => StatusCode::UNAUTHORIZED,
        "DryRunOperation" => StatusCode::PRECONDITION_FAILED,
        _ => StatusCode::BAD_REQUEST,
    }
}

impl Cloud {
    /// Carries the request out, unless a bucket or a fault stands in its way, and logs the call.
    pub fn serve(&mut self, request: &Request) -> Answer {
        let (action, query) = (request.action(), &request.query);
        let outcome = match self.admit(action, query, request.arrived) {
            Ok(()) => self.perform(action, query),
            Err((LOST, message)) => self.perform(action, query).and(refuse("InternalError", message)),
            Err(refusal) => Err(refusal),
        };
        self.calls.push(Call {
            action: action.into(),
            ids: query.ids(),
            destination: query.get("DestinationCidrBlock").or(query.get("DestinationIpv6CidrBlock")).map(Into::into),
            outcome: outcome.as_ref().map_or_else(|(code, _)| *code, |_| "ok"),
            signed: request.signed.clone(),
            source_account: request.source_account.clone(),
        });
        outcome
    }

    fn perform(&mut self, action: &str, query: &Query) -> Answer {
        if !is_write(action) {
            return self.answer(action, query);
        }
        self.elb.before_write();
        let answer = self.answer(action, query)?;
        self.check_watched_ports(query);
        Ok(answer)
    }

    fn admit(&mut self, action: &str, query: &Query, arrived: Instant) -> Result<(), Refusal> {
        let dry_run = query.get("DryRun") == Some("true");
        let spends = !dry_run || self.quirks.dry_run_spends_token;
        if spends && self.buckets.get_mut(action).is_some_and(|bucket| !bucket.take(arrived)) {
            return refuse(if query.is_for_elb() { elb::THROTTLED } else { THROTTLED }, "Request limit exceeded.");
        }
        if query.is_for_elb() && !self.elb.take_tokens(action, query, arrived) {
            return refuse(elb::THROTTLED, "Rate exceeded");
        }
        if let Some((fault, left @ 1..)) = self.faults.get_mut(action) {
            *left -= 1;
            return refuse(fault, format!("an injected fault, reference {}", fastrand::u64(..)));
        }
        let attached = query.get("NetworkInterfaceId").and_then(|interface| self.attachment(interface));
        for id in query.ids().into_iter().chain(attached.map(|(instance, _)| instance.id.clone())) {
            if let Some(fault) = self.instance_faults.get(&(action.into(), id.clone())) {
                return refuse(fault, format!("an injected fault for {id}"));
            }
        }
        if dry_run { refuse("DryRunOperation", "the request would have succeeded") } else { Ok(()) }
    }
}
