//! Finding things in the XML that TIFF's writers embed. Namespaces are ignored, since they name versions.

use std::str::FromStr;

use roxmltree::{Document, Node, ParsingOptions};

const MAX_NODES: u32 = 16 << 20;

/// Writers pad their text, and some put bytes in front of it.
pub(super) fn parse(text: &str) -> Result<Document<'_>, roxmltree::Error> {
    let (start, end) = (text.find('<').unwrap_or(0), text.rfind('>').map_or(0, |end| end + 1));
    let options = ParsingOptions { nodes_limit: MAX_NODES, ..ParsingOptions::default() };
    Document::parse_with_options(text.get(start..end).unwrap_or_default(), options)
}

pub(super) fn children<'a, 'b>(
    node: Node<'a, 'b>,
    name: &str,
) -> impl Iterator<Item = Node<'a, 'b>> {
    node.children().filter(move |child| child.tag_name().name() == name)
}

pub(super) fn child<'a, 'b>(node: Node<'a, 'b>, name: &str) -> Option<Node<'a, 'b>> {
    children(node, name).next()
}

/// The node itself and all below it that have this name.
pub(super) fn all<'a, 'b>(node: Node<'a, 'b>, name: &str) -> impl Iterator<Item = Node<'a, 'b>> {
    node.descendants().filter(move |other| other.tag_name().name() == name)
}

pub(super) fn number<T: FromStr>(node: Node, attribute: &str) -> Option<T> {
    node.attribute(attribute)?.trim().parse().ok()
}
