//! Typed reading of an object's fields, which remembers where each is.

use serde_json::Value;

/// A field that is not what Kubernetes takes.
#[derive(Debug)]
pub(crate) struct Flaw {
    /// A JSON pointer into the object.
    pub pointer: String,
    pub cause: String,
    pub fix: &'static str,
}

/// A field that may be absent.
#[derive(Clone)]
pub(super) struct Field<'a> {
    pub value: &'a Value,
    /// Empty for the root, and for an absent field: most are, and none is ever at fault.
    pointer: String,
}

impl<'a> Field<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self { value, pointer: String::new() }
    }

    pub fn get(&self, key: &str) -> Result<Self, Flaw> {
        if self.is_set() && !self.value.is_object() {
            return Err(self.not_a_mapping());
        }
        let value = &self.value[key];
        let pointer = match value {
            Value::Null => String::new(),
            _ if key.contains(['~', '/']) => format!("{}/{}", self.pointer, key.replace('~', "~0").replace('/', "~1")),
            _ => [&self.pointer, key].join("/"),
        };
        Ok(Self { value, pointer })
    }

    /// The field at a path such as `spec.template`.
    pub fn at(&self, path: &str) -> Result<Self, Flaw> {
        path.split('.').try_fold(self.clone(), |field, key| field.get(key))
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    pub fn items(&self) -> Result<Vec<Self>, Flaw> {
        let item = |(index, value)| Self { value, pointer: format!("{}/{index}", self.pointer) };
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => Ok(items.iter().enumerate().map(item).collect()),
            _ => Err(self.flaw("is not a list", "start each item with `- `")),
        }
    }

    pub fn texts(&self) -> Result<Vec<&'a str>, Flaw> {
        self.items()?.iter().map(Self::text).collect()
    }

    /// A mapping of text to text, such as labels.
    pub fn pairs(&self) -> Result<Vec<(&'a str, &'a str)>, Flaw> {
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Object(fields) => fields.keys().map(|key| Ok((key.as_str(), self.get(key)?.text()?))).collect(),
            _ => Err(self.not_a_mapping()),
        }
    }

    /// Empty when absent.
    pub fn text(&self) -> Result<&'a str, Flaw> {
        Ok(self.typed(Value::as_str, "is not text", "put it in quotes")?.unwrap_or_default())
    }

    pub fn flag(&self) -> Result<bool, Flaw> {
        Ok(self.typed(Value::as_bool, "is not true or false", "write it without quotes")?.unwrap_or_default())
    }

    pub fn count(&self) -> Result<Option<u64>, Flaw> {
        self.typed(Value::as_u64, "is not a whole number", "write a number from 0 up, without quotes")
    }

    /// `None` when absent or 0, which Kubernetes takes to mean the same.
    pub fn port(&self) -> Result<Option<u16>, Flaw> {
        let read = |value: &Value| u16::try_from(value.as_u64()?).ok();
        let port = self.typed(read, "is not a port", "write a number from 1 to 65535, without quotes")?;
        Ok(port.filter(|port| *port != 0))
    }

    fn typed<T>(
        &self,
        read: impl Fn(&'a Value) -> Option<T>,
        cause: &str,
        fix: &'static str,
    ) -> Result<Option<T>, Flaw> {
        self.is_set().then(|| read(self.value).ok_or_else(|| self.flaw(cause, fix))).transpose()
    }

    fn not_a_mapping(&self) -> Flaw {
        self.flaw("is not a mapping", "write `key: value` lines under it")
    }

    pub fn flaw(&self, cause: &str, fix: &'static str) -> Flaw {
        let dotted = |path: &str| path.replace('/', ".").replace("~1", "/").replace("~0", "~");
        let path = self.pointer.strip_prefix('/').map_or_else(|| "it".to_owned(), dotted);
        Flaw { pointer: self.pointer.clone(), cause: format!("{path} {cause}"), fix }
    }
}
