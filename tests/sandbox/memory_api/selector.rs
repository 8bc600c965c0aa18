//! Which objects a listing or a watch asks for. It knows the selectors that compare with `=` and `!=`.

use serde_json::Value;

use super::Request;

impl Request {
    pub fn selects(&self, object: &Value) -> bool {
        let label = |key: &str| object["metadata"]["labels"][key].as_str();
        let field = |path: &str| object.pointer(&format!("/{}", path.replace('.', "/")))?.as_str();
        self.holds("labelSelector", label) && self.holds("fieldSelector", field)
    }

    fn holds<'a>(&self, parameter: &str, value_of: impl Fn(&str) -> Option<&'a str>) -> bool {
        let mut terms = self.parameters.get(parameter).into_iter().flat_map(|selector| selector.split(','));
        terms.all(|term| {
            let (key, value) = term.split_once('=').expect("a selector with = or !=");
            match key.strip_suffix('!') {
                Some(key) => value_of(key) != Some(value),
                None => value_of(key) == Some(value),
            }
        })
    }
}
