//! Typed access to an object's fields, which remembers each field's path for error messages.

use serde_json::Value;

/// A field whose value Kubernetes does not accept.
#[derive(Debug)]
pub(crate) struct FieldError {
    /// A JSON pointer into the object.
    pub pointer: String,
    pub cause: String,
    pub fix: &'static str,
}

/// A field that may be absent.
#[derive(Clone)]
pub(super) struct Field<'a> {
    pub value: &'a Value,
    /// The field's JSON pointer. It is left empty for an absent field, since most are absent and none of those is an
    /// error.
    pointer: String,
}

impl<'a> Field<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self { value, pointer: String::new() }
    }

    pub fn get(&self, key: &str) -> Result<Self, FieldError> {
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
    pub fn at(&self, path: &str) -> Result<Self, FieldError> {
        path.split('.').try_fold(self.clone(), |field, key| field.get(key))
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    pub fn items(&self) -> Result<Vec<Self>, FieldError> {
        let item = |(index, value)| Self { value, pointer: format!("{}/{index}", self.pointer) };
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Array(items) => Ok(items.iter().enumerate().map(item).collect()),
            _ => Err(self.error("is not a list", "start each item with `- `")),
        }
    }

    pub fn texts(&self) -> Result<Vec<&'a str>, FieldError> {
        self.items()?.iter().map(Self::text).collect()
    }

    /// A mapping of strings to strings, such as labels.
    pub fn pairs(&self) -> Result<Vec<(&'a str, &'a str)>, FieldError> {
        match self.value {
            Value::Null => Ok(Vec::new()),
            Value::Object(fields) => fields.keys().map(|key| Ok((key.as_str(), self.get(key)?.text()?))).collect(),
            _ => Err(self.not_a_mapping()),
        }
    }

    /// A string, which is empty if the field is absent.
    pub fn text(&self) -> Result<&'a str, FieldError> {
        Ok(self.typed(Value::as_str, "is not text", "put it in quotes")?.unwrap_or_default())
    }

    pub fn boolean(&self) -> Result<bool, FieldError> {
        Ok(self.typed(Value::as_bool, "is not true or false", "write it without quotes")?.unwrap_or_default())
    }

    pub fn count(&self) -> Result<Option<u64>, FieldError> {
        self.typed(Value::as_u64, "is not a whole number", "write a number from 0 up, without quotes")
    }

    /// A port number. It is `None` if the field is absent or 0, which mean the same to Kubernetes.
    pub fn port(&self) -> Result<Option<u16>, FieldError> {
        let read = |value: &Value| u16::try_from(value.as_u64()?).ok();
        let port = self.typed(read, "is not a port", "write a number from 1 to 65535, without quotes")?;
        Ok(port.filter(|port| *port != 0))
    }

    fn typed<T>(
        &self,
        read: impl Fn(&'a Value) -> Option<T>,
        cause: &str,
        fix: &'static str,
    ) -> Result<Option<T>, FieldError> {
        if !self.is_set() {
            return Ok(None);
        }
        match read(self.value) {
            Some(value) => Ok(Some(value)),
            None => Err(self.error(cause, fix)),
        }
    }

    fn not_a_mapping(&self) -> FieldError {
        self.error("is not a mapping", "write `key: value` lines under it")
    }

    pub fn error(&self, cause: &str, fix: &'static str) -> FieldError {
        let dotted = |path: &str| path.replace('/', ".").replace("~1", "/").replace("~0", "~");
        let path = self.pointer.strip_prefix('/').map_or_else(|| "it".to_owned(), dotted);
        FieldError { pointer: self.pointer.clone(), cause: format!("{path} {cause}"), fix }
    }
}
