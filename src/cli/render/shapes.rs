//! Laying out pieces of SVG.

use quick_xml::escape::escape;

/// The advance of the monospaced font, as a share of its size and rounded up.
const CHAR_WIDTH: f64 = 0.65;

/// Something drawn at the origin, and its size.
#[derive(Default)]
pub struct Shape {
    pub width: usize,
    pub height: usize,
    pub svg: String,
}

impl Shape {
    /// One line of text.
    pub fn text(text: &str, class: &str, size: usize) -> Self {
        let width = (text.chars().count() as f64 * size as f64 * CHAR_WIDTH).ceil() as usize;
        let svg =
            format!("<text class=\"{class}\" font-size=\"{size}\" y=\"{}\">{}</text>", size * 5 / 6, escape(text));
        Self { width, height: size, svg }
    }

    /// A rectangle, whose `title` shows on hovering.
    pub fn rectangle(width: usize, height: usize, class: &str, title: &str) -> Self {
        let svg = format!(
            "<rect class=\"{class}\" width=\"{width}\" height=\"{height}\" rx=\"2\"><title>{}</title></rect>",
            escape(title)
        );
        Self { width, height, svg }
    }

    pub fn at(&self, x: usize, y: usize) -> String {
        format!("<g transform=\"translate({x} {y})\">{}</g>\n", self.svg)
    }

    /// This shape with a box around it.
    pub fn framed(&self, padding: usize, class: &str, title: &str) -> Self {
        let mut frame = Self::rectangle(self.width + 2 * padding, self.height + 2 * padding, class, title);
        frame.svg += &self.at(padding, padding);
        frame
    }

    /// Lays shapes out like words, in lines no wider than `room`.
    pub fn flow(shapes: impl IntoIterator<Item = Self>, room: usize, gap: usize) -> Self {
        let mut whole = Self::default();
        let mut x = 0;
        let mut y = 0;
        for shape in shapes {
            if x > 0 && x + shape.width > room {
                x = 0;
                y = whole.height + gap;
            }
            whole.svg += &shape.at(x, y);
            whole.width = whole.width.max(x + shape.width);
            whole.height = whole.height.max(y + shape.height);
            x += shape.width + gap;
        }
        whole
    }

    /// The shapes, one below the other.
    pub fn stack(shapes: impl IntoIterator<Item = Self>, gap: usize) -> Self {
        Self::flow(shapes, 0, gap)
    }
}
