//! Cutting a reply of DescribeInstances down to what we read, while it arrives.
//!
//! EC2 describes a p5 in 40 KB, nearly all of it about 32 interfaces. The SDK would hold a batch of those in memory
//! whole, and parse it in one go on the thread that also renews the Lease. What `ec2::convert` reads must be kept here.

use quick_xml::{Reader, Writer, events::Event};

use crate::model::{ids::ClusterId, tag_labels::TagLabelKeys};

/// An XML document that is given chunk by chunk. Any other reply stays as it is, but for its indentation.
pub struct Trimmed {
    /// The bytes that have come, and do not make a whole piece of markup yet.
    unread: Vec<u8>,
    kept: Writer<Vec<u8>>,
    /// The elements that enclose the present position, from the root down.
    open: Vec<Open>,
    tag_labels: TagLabelKeys,
}

/// An element whose end has yet to come.
struct Open {
    part: Element,
    /// Where the element begins in what is kept.
    start: usize,
}

/// What an element is to us.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Element {
    /// The element is kept, with all that is in it.
    Needed,
    Unused,
    /// The element is kept, and its children are looked at one by one. The reply and each instance are such elements.
    Outline,
    Interfaces {
        has_one_without_address: bool,
    },
    Interface,
    Attachment,
    Tags,
    Tag,
}

impl Element {
    fn of(parent: Option<Self>, name: &[u8]) -> Self {
        match (parent, name) {
            (None, b"DescribeInstancesResponse") => Self::Outline,
            (None | Some(Self::Needed | Self::Tag), _) => Self::Needed,
            (Some(Self::Outline), b"networkInterfaceSet") => Self::Interfaces { has_one_without_address: false },
            (Some(Self::Outline), b"tagSet") => Self::Tags,
            (Some(Self::Outline), b"blockDeviceMapping") => Self::Unused,
            (Some(Self::Outline), _) => Self::Outline,
            (Some(Self::Tags), _) => Self::Tag,
            (Some(Self::Interfaces { .. }), _) => Self::Interface,
            (Some(Self::Interface), b"attachment") => Self::Attachment,
            (
                Some(Self::Interface),
                b"networkInterfaceId" | b"status" | b"privateIpAddressesSet" | b"ipv6AddressesSet",
            )
            | (Some(Self::Attachment), b"networkCardIndex" | b"deviceIndex") => Self::Needed,
            (Some(Self::Interface | Self::Attachment | Self::Unused), _) => Self::Unused,
        }
    }
}

impl Trimmed {
    pub fn new(tag_labels: TagLabelKeys) -> Self {
        Self { unread: Vec::new(), kept: Writer::new(Vec::new()), open: Vec::new(), tag_labels }
    }

    /// Reads the next bytes, and returns the document once its root has closed.
    ///
    /// Each chunk is parsed as a slice, up to its last `>`. That takes a fraction of the time of quick-xml's
    /// asynchronous reader.
    pub fn feed(&mut self, chunk: &[u8]) -> Option<Vec<u8>> {
        let length_before = self.unread.len();
        self.unread.extend_from_slice(chunk);
        let end = length_before + chunk.iter().rposition(|&byte| byte == b'>')? + 1;
        let bytes = std::mem::take(&mut self.unread);
        let mut reader = Reader::from_reader(&bytes[..end]);
        // An element may have begun in an earlier chunk. The SDK checks the names of what is kept.
        let config = reader.config_mut();
        (config.allow_dangling_amp, config.allow_unmatched_ends, config.check_end_names) = (true, true, false);
        loop {
            let position = end - reader.get_ref().len();
            match reader.read_event() {
                // After an error the `>` was within markup, such as a comment, whose rest is yet to come.
                Ok(Event::Eof) | Err(_) => {
                    let markup_start = bytes[..position].ends_with(b"<");
                    self.unread = bytes[position - usize::from(markup_start)..].to_vec();
                    return None;
                }
                Ok(event) => {
                    if let Some(whole) = self.add(event) {
                        return Some(whole);
                    }
                }
            }
        }
    }

    fn add(&mut self, event: Event<'_>) -> Option<Vec<u8>> {
        let parent = self.open.last().map(|open| open.part);
        let part = match &event {
            Event::Start(element) | Event::Empty(element) => Element::of(parent, element.name().as_ref()),
            Event::Text(text) if is_indentation(text) => Element::Unused,
            _ => parent.unwrap_or(Element::Unused),
        };
        let start = self.kept.get_ref().len();
        if part != Element::Unused {
            self.kept.write_event(event.borrow()).ok()?;
        }
        match event {
            Event::Start(_) => self.open.push(Open { part, start }),
            Event::End(_) => self.close(),
            Event::Empty(_) => {}
            _ => return None,
        }
        self.open.is_empty().then(|| std::mem::take(self.kept.get_mut()))
    }

    /// Takes an element back if its content has shown it to be of no use.
    fn close(&mut self) {
        let Some(Open { part, start }) = self.open.pop() else { return };
        let content = || str::from_utf8(&self.kept.get_ref()[start..]).unwrap_or_default();
        let has = |wanted: &[&str]| wanted.iter().any(|text| content().contains(text));
        let is_of_use = match (part, self.open.last_mut().map(|parent| &mut parent.part)) {
            (Element::Tag, _) => is_wanted_tag(content(), &self.tag_labels),
            (Element::Interface, _) if has(&["<privateIpAddress>", "<ipv6Address>"]) => true,
            // One interface without an address stays, because routes need to know whether the primary interface is the
            // only one.
            (Element::Interface, Some(Element::Interfaces { has_one_without_address })) => {
                let is_the_first = !*has_one_without_address;
                *has_one_without_address = true;
                is_the_first
            }
            _ => true,
        };
        if !is_of_use {
            self.kept.get_mut().truncate(start);
        }
    }
}

/// Whether a tag, given as XML, names a cluster or asks for a label. No label's key has a character that XML escapes.
fn is_wanted_tag(xml: &str, tag_labels: &TagLabelKeys) -> bool {
    let key = xml.split_once("<key>").and_then(|(_, rest)| rest.split_once("</key>")).map_or("", |(key, _)| key);
    key.starts_with(ClusterId::TAG_PREFIX) || key == ClusterId::LEGACY_TAG || tag_labels.wants_tag(key)
}

fn is_indentation(text: &[u8]) -> bool {
    text.contains(&b'\n') && text.trim_ascii().is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Trims the document, and checks that it makes no difference where its chunks end.
    fn trim(document: &str) -> Option<String> {
        let [whole, others @ ..] = [usize::MAX, 1, 7].map(|size| {
            let mut trimmed = Trimmed::new(TagLabelKeys::parse(&["team"]).unwrap());
            document.as_bytes().chunks(size).find_map(|chunk| trimmed.feed(chunk))
        });
        assert!(others.iter().all(|other| *other == whole), "{document}");
        String::from_utf8(whole?).ok()
    }

    #[test]
    fn a_document_is_whole_only_with_its_last_byte() {
        let root = "<AResponse xmlns=\"x>\"><tagSet>c<!-- > --><item>a &amp; &lt;b></item><none/></tagSet></AResponse>";
        let whole = format!("<?xml version=\"1.0\"?>\n{root}");
        for length in 0..whole.len() {
            assert_eq!(trim(&whole[..length]), None, "{}", &whole[..length]);
        }
        assert_eq!(trim(&whole).as_deref(), Some(root));
        assert_eq!(trim("<AResponse/>\r\n").as_deref(), Some("<AResponse/>"));
    }

    #[test]
    fn of_an_instance_only_what_we_read_is_kept() {
        let reply = |interfaces: &[&str], tags: &[&str]| {
            let items = |list: &[&str]| list.iter().map(|item| format!("<item>{item}</item>")).collect::<String>();
            format!(
                "<DescribeInstancesResponse><item><instanceId>i-1</instanceId><groupSet><item>sg-1</item></groupSet>\
                 <networkInterfaceSet>{}</networkInterfaceSet><tagSet>{}</tagSet></item></DescribeInstancesResponse>",
                items(interfaces),
                items(tags)
            )
        };
        let ipv4 =
            "<privateIpAddressesSet><item><privateIpAddress>10.0.0.1</privateIpAddress></item></privateIpAddressesSet>";
        let ipv6 = "<ipv6AddressesSet><item><ipv6Address>fd00::1</ipv6Address></item></ipv6AddressesSet>";
        let in_full = "\n  <groupSet><item>sg-1</item></groupSet><description/><status>in-use</status>\
                       <attachment><status>attached</status><deviceIndex>1</deviceIndex></attachment>";
        let slim = "<status>in-use</status><attachment><deviceIndex>1</deviceIndex></attachment>";
        let [cluster, legacy, other, team] =
            ["kubernetes.io/cluster/a", "KubernetesCluster", "Name", "team"].map(|key| format!("<key>{key}</key>"));
        assert_eq!(
            trim(&reply(&[in_full, ipv4, in_full, ipv6, in_full], &[&cluster, &other, &legacy, &team])),
            Some(reply(&[slim, ipv4, ipv6], &[&cluster, &legacy, &team]))
        );
    }
}
