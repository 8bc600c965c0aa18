//! The history as the data of a ConfigMap. Users keep it across releases, so a change here needs a new [`VERSION`].
//!
//! Most texts repeat from record to record. So each is stored once, and a row names it by its position:
//!
//! ```yaml
//! version: "1"
//! records: '{"texts":["gpu-7","i-0abc","p5.48xlarge","usw2-az1","nn-1","Another client deleted it"],
//!            "rows":[["9f2c41d07a6be355","departure",1798761600,0,1,2,3,[4],null,"other",5,[]]]}'
//! ```

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::record::{self, Deleter, Record, RecordKind};
use crate::model::ids::CommonText;

const VERSION: u32 = 1;
const VERSION_KEY: &str = "version";
const RECORDS_KEY: &str = "records";
/// The most that the records may take. With its metadata the ConfigMap stays within 512 KiB.
const MAX_BYTES: usize = 500 * 1024;

/// The `data` of a ConfigMap.
pub type Data = BTreeMap<String, String>;

/// Why stored data cannot be read. Such data is never overwritten.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it has version {0}, and this aws-ccm knows only version {VERSION}")]
    LaterVersion(u32),
    #[error("it is damaged: {0}")]
    Damaged(String),
}

/// The value of the key `records`.
#[derive(Default, Serialize, Deserialize)]
struct Table {
    texts: Vec<CommonText>,
    rows: Vec<Row>,
}

/// The position of a text in [`Table::texts`].
type Text = usize;

/// The fields of a [`Record`], in their order there. The ID is in hexadecimal, and the time in seconds since 1970.
#[derive(Serialize, Deserialize)]
struct Row(
    String,
    RecordKind,
    i64,
    Text,
    Option<Text>,
    Option<Text>,
    Option<Text>,
    Vec<Text>,
    Option<Text>,
    Option<Deleter>,
    Text,
    Vec<Text>,
);

/// The records, the oldest first. A ConfigMap with no data at all has none yet.
pub fn decode(data: &Data) -> Result<Vec<Record>, Unreadable> {
    if data.is_empty() {
        return Ok(Vec::new());
    }
    let damaged = |what: &str| Unreadable::Damaged(what.into());
    match data.get(VERSION_KEY).and_then(|version| version.trim().parse().ok()) {
        Some(VERSION) => {}
        Some(later) if later > VERSION => return Err(Unreadable::LaterVersion(later)),
        _ => return Err(damaged("its key version is missing, or is no version")),
    }
    let text = data.get(RECORDS_KEY).ok_or_else(|| damaged("its key records is missing"))?;
    let Table { texts, rows } =
        serde_json::from_str(text).map_err(|error| damaged(&format!("{:.200}", error.to_string())))?;
    let records: Option<Vec<Record>> = rows.into_iter().map(|row| record_of(row, &texts)).collect();
    let mut records = records.ok_or_else(|| damaged("a row has an ID, a time or a text that does not exist"))?;
    records.sort_by_key(|record| (record.time, record.id));
    Ok(records)
}

fn record_of(row: Row, texts: &[CommonText]) -> Option<Record> {
    let Row(id, kind, seconds, node, instance, instance_type, zone, layers, reservation, deleted_by, reason, faults) =
        row;
    let text = |position: Text| texts.get(position).cloned();
    let optional = |position: Option<Text>| position.map_or(Some(None), |position| text(position).map(Some));
    Some(Record {
        id: u64::from_str_radix(&id, 16).ok()?,
        kind,
        time: Timestamp::from_second(seconds).ok()?,
        node: (*text(node)?).into(),
        instance_id: optional(instance)?.as_deref().map(Into::into),
        instance_type: optional(instance_type)?,
        zone: optional(zone)?,
        layers: layers.into_iter().map(text).collect::<Option<_>>()?,
        reservation_id: optional(reservation)?,
        deleted_by,
        reason: text(reason)?,
        faults: faults.into_iter().map(text).collect::<Option<_>>()?,
    })
}

/// The data for as many of the records as fit, taken by their worth. Their order makes no difference.
pub fn encode(mut records: Vec<Record>) -> Data {
    record::sort_by_worth(&mut records);
    let mut table = Table::default();
    let mut positions = BTreeMap::new();
    let mut bytes = bytes_of(&table);
    for record in &records {
        let earlier_texts = table.texts.len();
        let row = row_of(record, &mut table.texts, &mut positions);
        bytes += bytes_of(&row) + table.texts[earlier_texts..].iter().map(bytes_of).sum::<usize>();
        if bytes > MAX_BYTES {
            table.texts.truncate(earlier_texts);
            break;
        }
        table.rows.push(row);
    }
    let records = serde_json::to_string(&table).unwrap_or_default();
    Data::from([(VERSION_KEY.into(), VERSION.to_string()), (RECORDS_KEY.into(), records)])
}

/// What the value takes in a list, with its comma.
fn bytes_of(value: &impl Serialize) -> usize {
    json!(value).to_string().len() + 1
}

/// Adds the record's texts to `texts`, unless `positions` has them already.
fn row_of<'a>(record: &'a Record, texts: &mut Vec<CommonText>, positions: &mut BTreeMap<&'a str, Text>) -> Row {
    let mut position = |text: &'a str| {
        *positions.entry(text).or_insert_with(|| {
            texts.push(text.into());
            texts.len() - 1
        })
    };
    Row(
        format!("{:x}", record.id),
        record.kind,
        record.time.as_second(),
        position(&record.node),
        record.instance_id.as_deref().map(&mut position),
        record.instance_type.as_deref().map(&mut position),
        record.zone.as_deref().map(&mut position),
        record.layers.iter().map(|layer| position(layer)).collect(),
        record.reservation_id.as_deref().map(&mut position),
        record.deleted_by,
        position(&record.reason),
        record.faults.iter().map(|fault| position(fault)).collect(),
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{history::record::ALWAYS_KEPT, testing};

    fn data(version: &str, records: &str) -> Data {
        Data::from([(VERSION_KEY.into(), version.into()), (RECORDS_KEY.into(), records.into())])
    }

    /// A later `number` is a newer record. Its name is among EC2's longest, and it shares no last switch.
    fn departure(number: u32, has_fault: bool) -> Record {
        let id = |prefix: &str, number: u32| CommonText::from(format!("{prefix}-{number:017x}"));
        Record {
            id: u64::MAX - u64::from(number),
            kind: RecordKind::Departure,
            time: Timestamp::from_second(1_800_000_000 + i64::from(number)).unwrap(),
            node: format!("ip-172-100-{}-{}.ap-southeast-2.compute.internal", number / 100, number % 100)
                .as_str()
                .into(),
            instance_id: Some((*id("i", number)).into()),
            instance_type: Some("p6e-gb200.36xlarge".into()),
            zone: Some("apse2-az1".into()),
            layers: vec![id("nn1", number / 512), id("nn2", number / 64), id("nn3", number / 8), id("nn4", number)],
            reservation_id: Some(id("cr", number / 18)),
            deleted_by: Some(Deleter::AwsCcm),
            reason: "aws-ccm deleted it: its instance is terminated (Client.UserInitiatedShutdown)".into(),
            faults: Vec::from_iter(has_fault.then(|| "EC2AcceleratorImpaired".into())),
        }
    }

    #[test]
    fn version_1_reads_and_is_written_as_it_was_released() {
        let stored = data(
            "1",
            concat!(
                r#"{"texts":["gpu-7","i-0abc","p5.48xlarge","usw2-az1","nn-1","cr-1","Why","EC2SystemImpaired"],"#,
                r#""rows":[["9f2c","departure",1798761600,0,1,2,3,[4],5,"aws-ccm",6,[7]],"#,
                r#"["a","fault",1798761000,0,null,null,null,[],null,null,6,[7]]]}"#
            ),
        );
        let records = decode(&stored).unwrap();
        let expected = json!({
            "kind": "departure", "time": "2027-01-01T00:00:00Z", "node": "gpu-7", "instanceId": "i-0abc",
            "instanceType": "p5.48xlarge", "zone": "usw2-az1", "layers": ["nn-1"], "reservationId": "cr-1",
            "deletedBy": "aws-ccm", "reason": "Why", "faults": ["EC2SystemImpaired"],
        });
        assert_eq!((records[0].kind, json!(records[1])), (RecordKind::Fault, expected));
        assert_eq!(encode(records), stored);
    }

    #[test]
    fn data_that_is_damaged_or_of_a_later_version_is_refused() {
        assert_eq!(decode(&Data::new()), Ok(Vec::new()));
        assert_eq!(decode(&data("2", "anything")), Err(Unreadable::LaterVersion(2)));
        for damaged in [
            Data::from([("notes".into(), "somebody else's".into())]),
            Data::from([(VERSION_KEY.into(), "1".into())]),
            data("0", r#"{"texts":[],"rows":[]}"#),
            data("1", r#"{"texts":[],"rows":["#),
            data("1", "{}"),
            data("1", r#"{"texts":["a"],"rows":[["a","fault",0,0,1,null,null,[],null,null,0,[]]]}"#),
            data("1", r#"{"texts":["a"],"rows":[["a","fault",999999999999,0,0,0,0,[],0,null,0,[]]]}"#),
        ] {
            assert!(matches!(decode(&damaged), Err(Unreadable::Damaged(_))), "{damaged:?}");
        }
    }

    #[test]
    fn a_full_history_keeps_the_newest_records_and_then_those_with_a_fault() {
        let stored = encode((0..10_000).map(|number| departure(number, number % 50 == 0)).collect());
        assert!(stored[RECORDS_KEY].len() <= MAX_BYTES);
        let kept = decode(&stored).unwrap();
        let newest: Vec<Record> = (8000..10_000).map(|number| departure(number, number % 50 == 0)).collect();
        assert_eq!(kept[kept.len() - ALWAYS_KEPT..], newest);
        assert_eq!(kept.iter().filter(|record| !record.faults.is_empty()).count(), 200);
        assert_eq!(encode(kept), stored);

        let all_sick = decode(&encode((0..3000).map(|number| departure(number, true)).collect())).unwrap();
        assert!(all_sick.len() >= ALWAYS_KEPT, "only {} fit", all_sick.len());
    }

    proptest! {
        #![proptest_config(testing::seeded())]

        #[test]
        fn any_text_comes_back_as_it_was(texts in prop::collection::vec(any::<String>(), 0..5)) {
            let record = |(number, text): (u32, &String)| Record {
                node: text.as_str().into(),
                reason: text.as_str().into(),
                ..departure(number, true)
            };
            let records: Vec<Record> = (0..).zip(&texts).map(record).collect();
            prop_assert_eq!(decode(&encode(records.clone())), Ok(records));
        }
    }
}
