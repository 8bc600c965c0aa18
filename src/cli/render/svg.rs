//! The fleet as a picture: a square for each Node, in nested boxes for the switches and UltraServers.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{health, omissions, shapes::Shape, short_name};
use crate::{
    fleet::{
        fit::Fit,
        member::Member,
        tree::{Fleet, Switch, Totals},
    },
    model::ids::NodeName,
    text::count,
};

const MARGIN: usize = 20;
const HEADING_FONT: usize = 13;
const LEGEND_FONT: usize = 11;

/// The picture's style sheet. Free capacity is the only saturated green, and the states differ in lightness too.
const STYLE: &str = "text{font-family:'DejaVu Sans Mono',Menlo,Consolas,monospace;fill:#24292f}\
    .title{font-weight:bold}.note{fill:#57606a}.some{fill:#116329;font-weight:bold}.type{fill:#0550ae}\
    .alert{fill:#a40e26}.box0{fill:#f3f5f8;stroke:#8c959f}.box1{fill:#fff;stroke:#c4ccd4}\
    .box2{fill:#f3f5f8;stroke:#d8dee4}.server{fill:none;stroke:#0550ae;stroke-dasharray:3 2}\
    .free{fill:#1a9850}.partial{fill:#f6c344}.busy{fill:#c3cad3}.unavailable{fill:#fff;stroke:#cf222e}\
    .impaired{fill:#cf222e}.fit{fill:#5a2ca0}.dated{fill:#24292f;stroke:#fff;pointer-events:none}";

/// The sizes of things, in pixels.
#[derive(Clone, Copy)]
struct Scale {
    width: usize,
    font: usize,
    square: usize,
    padding: usize,
    gap: usize,
}

const SMALL_FLEET: usize = 200;
const ROOMY: Scale = Scale { width: 940, font: 11, square: 18, padding: 7, gap: 6 };
const COMPACT: Scale = Scale { width: 1560, font: 9, square: 10, padding: 4, gap: 3 };

struct Painter<'a> {
    scale: Scale,
    chosen: BTreeSet<&'a NodeName>,
    now: Timestamp,
}

pub fn render(fleet: &Fleet, fit: Option<&Fit>, now: Timestamp) -> String {
    let scale = if fleet.totals().nodes <= SMALL_FLEET { ROOMY } else { COMPACT };
    let painter = Painter { scale, chosen: fit.iter().flat_map(|fit| &fit.nodes).collect(), now };
    let zones = fleet.zones.iter().map(|zone| painter.switch(zone, true, scale.width));
    let whole =
        Shape::stack([heading(fleet), legend(fleet, fit, scale.width), Shape::flow(zones, scale.width, 12)], 12);

    let width = whole.width + 2 * MARGIN;
    let height = whole.height + 2 * MARGIN;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} \
         {height}\">\n<style>{STYLE}</style>\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{}</svg>\n",
        whole.at(MARGIN, MARGIN),
    )
}

/// The totals, with a line for each instance type, because their accelerators are not alike.
fn heading(fleet: &Fleet) -> Shape {
    let line = |(instance_type, totals): (String, Totals)| {
        let mut text = format!("{instance_type}: {} of {} free", totals.free_nodes, count(totals.nodes, "Node"));
        if totals.accelerators > 0 {
            text += &format!(", {} of {} accelerators", totals.free_accelerators, totals.accelerators);
        }
        Shape::text(&text, "title", HEADING_FONT)
    };
    Shape::stack(Totals::by_type(fleet.members()).into_iter().map(line), 5)
}

fn legend(fleet: &Fleet, fit: Option<&Fit>, room: usize) -> Shape {
    let totals = fleet.totals();
    let has_servers = fleet.members().any(|member| member.ultra_server.is_some());
    let keys = [
        ("free", "free", true),
        ("partial", "partly used", true),
        ("busy", "busy", true),
        ("unavailable", "unavailable", true),
        ("impaired", "impaired", totals.impaired_nodes > 0),
        ("dated", "has an end date", totals.dated_nodes > 0),
        ("server", "UltraServer", has_servers),
        ("fit", "best fit", fit.is_some()),
    ];
    let mut shapes = Vec::new();
    for (class, text, _) in keys.into_iter().filter(|&(_, _, is_shown)| is_shown) {
        let swatch =
            if class == "dated" { dot(LEGEND_FONT) } else { Shape::rectangle(LEGEND_FONT, LEGEND_FONT, class, text) };
        shapes.push(Shape::flow([swatch, Shape::text(text, "note", LEGEND_FONT)], usize::MAX, 5));
    }
    if !fleet.nodes_without_layers.is_empty() {
        let text = format!("not drawn: {} without layers", count(fleet.nodes_without_layers.len(), "Node"));
        shapes.push(Shape::text(&text, "alert", LEGEND_FONT));
    }
    Shape::flow(shapes, room, 16)
}

/// The mark of an end date, in a square of this size.
fn dot(size: usize) -> Shape {
    let centre = size as f64 / 2.0;
    Shape {
        width: size,
        height: size,
        svg: format!("<circle class=\"dated\" cx=\"{centre}\" cy=\"{centre}\" r=\"{}\"/>", centre / 2.0),
    }
}

impl Painter<'_> {
    /// Draws a switch and all below it. A type is named on the outermost box that holds no other type.
    fn switch(&self, switch: &Switch, is_in_mixed_box: bool, room: usize) -> Shape {
        let Scale { font, padding, gap, .. } = self.scale;
        let inside = room.saturating_sub(2 * padding);
        let is_mixed = switch.types.len() > 1;
        let free = format!("{}/{} free", switch.totals.free_nodes, switch.totals.nodes);
        let health = health::summary(switch.members(), self.now);

        let mut caption = vec![Shape::text(&switch.name, "name", font)];
        if is_in_mixed_box && !is_mixed {
            caption.extend(switch.types.keys().map(|instance_type| Shape::text(instance_type, "type", font)));
        }
        // On a last switch the squares say the rest.
        let is_last = switch.switches.is_empty();
        if !is_last {
            caption.push(Shape::text(&free, if switch.totals.free_nodes > 0 { "some" } else { "note" }, font));
            if !health.is_empty() {
                caption.push(Shape::text(&health, "alert", font));
            }
        }

        let mut content: Vec<Shape> = switch.runs().map(|run| self.run(run, is_mixed)).collect();
        content.extend(switch.switches.iter().map(|child| self.switch(child, is_mixed, inside)));
        let content = Shape::flow(content, inside, gap);
        let caption =
            if is_last { Shape::stack(caption, 2) } else { Shape::flow(caption, content.width, font / 2 + 2) };
        let shade = if switch.layer == 0 { 0 } else { 2 - switch.layer % 2 };
        Shape::stack([caption, content], gap).framed(
            padding,
            &format!("box{shade}"),
            format!("{}: {free} {health}", switch.name).trim_end(),
        )
    }

    /// Draws a run of Nodes with the free ones first, so that the green on a switch reads as a bar.
    fn run(&self, run: &[Member], is_in_mixed_box: bool) -> Shape {
        const COLUMNS: usize = 9;
        let Scale { font, square, padding, .. } = self.scale;
        let mut members: Vec<_> = run.iter().collect();
        members.sort_by_key(|member| (!self.chosen.contains(&member.name), member.state));

        let mut lines = Vec::new();
        if let Some(server) = &run[0].ultra_server {
            lines.push(Shape::text(&short_name(&server.name), "type", font));
        }
        if is_in_mixed_box {
            lines.push(Shape::text(&run[0].instance_type, "type", font));
        }
        let gap = square / 5;
        lines.push(Shape::flow(members.into_iter().map(|member| self.square(member)), COLUMNS * (square + gap), gap));
        let shape = Shape::stack(lines, gap + 1);
        match &run[0].ultra_server {
            Some(server) => shape.framed(padding / 2 + 1, "server", &server.name),
            None => shape,
        }
    }

    fn square(&self, member: &Member) -> Shape {
        let class = if self.chosen.contains(&member.name) {
            "fit".into()
        } else if member.faults.is_empty() {
            member.state.to_string()
        } else {
            "impaired".into()
        };
        let state = omissions::why_not_free(member).unwrap_or("free".into());
        let title =
            format!("{} ({}): {state} {}", member.name, member.instance_type, health::of_member(member, self.now));
        let mut square = Shape::rectangle(self.scale.square, self.scale.square, &class, title.trim_end());
        if member.available_until.is_some() {
            square.svg += &dot(self.scale.square).svg;
        }
        square
    }
}
