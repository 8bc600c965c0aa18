//! The fleet as a picture: a square for each Node, in nested boxes for the switches.

use std::collections::HashSet;

use k8s_openapi::jiff::Timestamp;
use quick_xml::escape::escape;

use super::health;
use crate::{
    fleet::{
        fit::Fit,
        tree::{Fleet, Member, Switch},
    },
    model::ids::NodeName,
    text::count,
};

const MARGIN: usize = 20;
const HEADING: usize = 64;
const CAPTION: usize = 18;
/// The advance of the 11-pixel monospaced font, rounded up.
const CHAR_WIDTH: usize = 7;
/// Above this many Nodes, squares are small and switches below layer 2 go without captions.
const SMALL_FLEET: usize = 200;

/// Free capacity is the only saturated green, and the states differ in lightness too.
const STYLE: &str = "text{font:11px 'DejaVu Sans Mono',Menlo,Consolas,monospace;fill:#24292f}\
    .title{font-size:15px;font-weight:bold}.note{fill:#57606a}.some{fill:#116329;font-weight:bold}\
    .box0{fill:#f3f5f8;stroke:#8c959f}.box1{fill:#fff;stroke:#c4ccd4}.box2{fill:#f3f5f8;stroke:#d8dee4}\
    .free{fill:#1a9850}.partial{fill:#f6c344}.busy{fill:#c3cad3}.unavailable{fill:#fff;stroke:#cf222e}\
    .fit{fill:#5a2ca0}.impaired{fill:#cf222e}.dated{fill:#24292f;stroke:#fff;pointer-events:none}";

/// Something drawn at the origin, and its size.
struct Shape {
    width: usize,
    height: usize,
    svg: String,
}

struct Painter<'a> {
    now: Timestamp,
    small: bool,
    chosen: HashSet<&'a NodeName>,
}

pub fn render(fleet: &Fleet, fit: Option<&Fit>, now: Timestamp) -> String {
    let totals = fleet.totals();
    let painter =
        Painter { now, small: totals.nodes <= SMALL_FLEET, chosen: fit.iter().flat_map(|fit| &fit.nodes).collect() };
    let room = if painter.small { 860 } else { 1240 };
    let body = flow(fleet.zones.iter().map(|zone| painter.switch(zone, 0, room)).collect(), room, 12);

    let mut title = format!("{} of {} free", totals.free_nodes, count(totals.nodes, "Node"));
    if totals.accelerators > 0 {
        title += &format!(", {} of {} accelerators", totals.free_accelerators, totals.accelerators);
    }
    let mut keys = vec![("free", "free"), ("partial", "partly used"), ("busy", "busy"), ("unavailable", "unavailable")];
    if totals.impaired_nodes > 0 {
        keys.push(("impaired", "impaired"));
    }
    if totals.dated_nodes > 0 {
        keys.push(("dated", "has an end date"));
    }
    if fit.is_some() {
        keys.push(("fit", "best fit"));
    }
    let mut legend: Vec<_> = keys.into_iter().map(|(class, text)| key(class, text)).collect();
    if !fleet.nodes_without_layers.is_empty() {
        legend.push(key("", &format!("not drawn: {} without layers", count(fleet.nodes_without_layers.len(), "Node"))));
    }
    let legend = flow(legend, usize::MAX, 16);

    let width = body.width.max(legend.width) + 2 * MARGIN;
    let height = body.height + HEADING + MARGIN;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} \
         {height}\">\n\
         <style>{STYLE}</style>\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n\
         <text class=\"title\" x=\"{MARGIN}\" y=\"28\">{title}</text>\n{}{}</svg>\n",
        place(&legend, MARGIN, 39),
        place(&body, MARGIN, HEADING),
    )
}

fn place(shape: &Shape, x: usize, y: usize) -> String {
    format!("<g transform=\"translate({x} {y})\">{}</g>\n", shape.svg)
}

/// Lays shapes out like words, in lines no wider than `room`.
fn flow(shapes: Vec<Shape>, room: usize, gap: usize) -> Shape {
    let mut whole = Shape { width: 0, height: 0, svg: String::new() };
    let mut x = 0;
    let mut y = 0;
    for shape in shapes {
        if x > 0 && x + shape.width > room {
            x = 0;
            y = whole.height + gap;
        }
        whole.svg += &place(&shape, x, y);
        whole.width = whole.width.max(x + shape.width);
        whole.height = whole.height.max(y + shape.height);
        x += shape.width + gap;
    }
    whole
}

fn key(class: &str, text: &str) -> Shape {
    let swatch = if class.is_empty() {
        String::new()
    } else {
        format!("<rect class=\"{class}\" width=\"11\" height=\"11\" rx=\"2\"/>")
    };
    Shape {
        width: 16 + text.len() * CHAR_WIDTH,
        height: 11,
        svg: format!("{swatch}<text class=\"note\" x=\"16\" y=\"10\">{text}</text>"),
    }
}

impl Painter<'_> {
    fn switch(&self, start: &Switch, nesting: usize, room: usize) -> Shape {
        let (switch, names) = start.chain();
        let captioned = self.small || start.layer <= 2;
        let (padding, gap) = if self.small {
            (8, 8)
        } else if captioned {
            (6, 5)
        } else {
            (3, 2)
        };
        let inside = room.saturating_sub(2 * padding);
        let nodes = (!switch.nodes.is_empty()).then(|| self.nodes(&switch.nodes, inside));
        let children = switch.switches.iter().map(|child| self.switch(child, nesting + 1, inside));
        let content = flow(nodes.into_iter().chain(children).collect(), inside, gap);

        let mut free = format!("{}/{} free", switch.totals.free_nodes, switch.totals.nodes);
        let health = health::summary(switch.members(), self.now);
        if !health.is_empty() {
            free += &format!(", {health}");
        }
        let mut width = content.width;
        let top = if captioned { padding + CAPTION } else { padding };
        let mut caption = String::new();
        if captioned {
            width = width.max((names.chars().count() + 1 + free.len()) * CHAR_WIDTH);
            let class = if switch.totals.free_nodes > 0 { "some" } else { "note" };
            let baseline = padding + 10;
            caption = format!(
                "<text x=\"{padding}\" y=\"{baseline}\">{}</text><text class=\"{class}\" x=\"{}\" \
                 y=\"{baseline}\">{free}</text>",
                escape(&names),
                padding + (names.chars().count() + 1) * CHAR_WIDTH,
            );
        }
        let width = width + 2 * padding;
        let height = top + content.height + padding;
        let shade = if nesting == 0 { 0 } else { 2 - nesting % 2 };
        let frame = format!(
            "<rect class=\"box{shade}\" width=\"{width}\" height=\"{height}\" rx=\"4\"><title>{}: {free}</title>\
             </rect>",
            escape(&names)
        );
        Shape { width, height, svg: frame + &caption + &place(&content, padding, top) }
    }

    /// Free Nodes first, so that the green on a switch reads as a bar.
    fn nodes(&self, members: &[Member], room: usize) -> Shape {
        let (size, gap) = if self.small { (20, 4) } else { (9, 2) };
        let mut members: Vec<_> = members.iter().collect();
        members.sort_by_key(|member| (!self.chosen.contains(&member.name), member.state as u8));
        let square = |member: &&Member| {
            let class = if self.chosen.contains(&member.name) {
                "fit".into()
            } else if member.faults.is_empty() {
                member.state.to_string()
            } else {
                "impaired".into()
            };
            let title = format!(
                "{} ({}): {} {}",
                member.name,
                member.instance_type,
                member.state,
                health::of_member(member, self.now)
            );
            let mut svg = format!(
                "<rect class=\"{class}\" width=\"{size}\" height=\"{size}\" rx=\"2\"><title>{}</title></rect>",
                escape(title.trim_end())
            );
            if member.available_until.is_some() {
                svg += &format!("<circle class=\"dated\" cx=\"{0}\" cy=\"{0}\" r=\"{1}\"/>", size / 2, size / 4);
            }
            Shape { width: size, height: size, svg }
        };
        let columns = if self.small { 8 } else { members.len().div_ceil(2).clamp(4, 32) };
        flow(members.iter().map(square).collect(), room.min(columns * (size + gap)), gap)
    }
}
