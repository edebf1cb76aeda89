//! The values of a selector, and the meter for the work on them.

use std::cmp::Ordering;
use std::rc::Rc;

use crate::dra::Device;
use crate::dra::device::{Attribute, QualifiedName};
use crate::model::Name;

/// For one device. A step is one operation, one element, or 32 bytes of text. Published selectors take under 100.
const MAX_STEPS: usize = 2000;
const BYTES_PER_STEP: usize = 32;

/// The error says what has failed.
pub(super) type Evaluated = Result<Value, String>;

#[derive(Clone, Debug)]
pub(super) enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    Text(Name),
    /// In billionths.
    Quantity(i128),
    Semver(Rc<semver::Version>),
    List(Rc<[Value]>),
    Map(Rc<[(Value, Value)]>),
    Optional(Option<Rc<Value>>),
    /// The variable `device`. It and the next two are looked into without being copied.
    Device,
    /// A map by domain, which is empty for any domain that it lacks.
    Domains(Table),
    Domain(Table, Name),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Table {
    Attributes,
    Capacity,
}

#[derive(Default)]
pub(super) struct Meter(usize);

impl Meter {
    /// Once it has failed, it always does, so that no operator can swallow the failure.
    pub fn charge(&mut self, steps: usize) -> Result<(), String> {
        self.0 = self.0.saturating_add(steps);
        if self.0 > MAX_STEPS { Err(format!("it takes more than berth's limit of {MAX_STEPS} steps")) } else { Ok(()) }
    }

    pub fn charge_bytes(&mut self, bytes: usize) -> Result<(), String> {
        self.charge(bytes / BYTES_PER_STEP)
    }
}

impl Table {
    fn names(self, device: &Device) -> Vec<&QualifiedName> {
        match self {
            Self::Attributes => device.attributes.iter().map(|(name, _)| name).collect(),
            Self::Capacity => device.capacity.iter().map(|capacity| &capacity.name).collect(),
        }
    }
}

impl Value {
    pub fn text(text: &str) -> Self {
        Self::Text(Name::new(text))
    }

    pub fn semver(text: &str) -> Evaluated {
        let version = semver::Version::parse(text).map_err(|_| format!("{text:?} is not a semantic version"))?;
        Ok(Self::Semver(Rc::new(version)))
    }

    fn of(attribute: &Attribute) -> Evaluated {
        Ok(match attribute {
            Attribute::Int(number) => Self::Int(*number),
            Attribute::Bool(flag) => Self::Bool(*flag),
            Attribute::Text(text) => Self::Text(text.clone()),
            Attribute::Version(text) => Self::semver(text)?,
            Attribute::List(values) => Self::List(values.iter().map(Self::of).collect::<Result<_, _>>()?),
        })
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::Text(_) => "string",
            Self::Quantity(_) => "quantity",
            Self::Semver(_) => "semver",
            Self::List(_) => "list",
            Self::Optional(_) => "optional",
            Self::Device => "device",
            Self::Map(_) | Self::Domains(_) | Self::Domain(..) => "map",
        }
    }

    /// The field, entry or element. `None` if there is none.
    pub fn get(&self, key: &Self, device: &Device, meter: &mut Meter) -> Result<Option<Self>, String> {
        Ok(match (self, key) {
            (Self::Device, Self::Text(field)) => match field.as_str() {
                "driver" => Some(Self::Text(device.id.driver.clone())),
                "attributes" => Some(Self::Domains(Table::Attributes)),
                "capacity" => Some(Self::Domains(Table::Capacity)),
                "allowMultipleAllocations" => Some(Self::Bool(device.allows_multiple_allocations)),
                _ => None,
            },
            (Self::Domains(table), Self::Text(domain)) => Some(Self::Domain(*table, domain.clone())),
            (Self::Domain(Table::Attributes, domain), Self::Text(id)) => {
                device.attribute(domain, id).map(Self::of).transpose()?
            }
            (Self::Domain(Table::Capacity, domain), Self::Text(id)) => {
                let capacity = device.capacity.iter().find(|it| it.name.id == *id && it.name.domain == *domain);
                capacity.map(|capacity| Self::Quantity(capacity.value.millis().saturating_mul(1_000_000)))
            }
            (Self::List(items), Self::Int(index)) => usize::try_from(*index).ok().and_then(|at| items.get(at)).cloned(),
            (Self::Map(entries), key) => {
                for (own, value) in entries.iter() {
                    if own.equals(key, meter)? {
                        return Ok(Some(value.clone()));
                    }
                }
                None
            }
            _ => return Err(format!("a {} cannot be looked into with a {}", self.type_name(), key.type_name())),
        })
    }

    /// A list's elements, or a map's keys.
    pub fn elements(&self, device: &Device, meter: &mut Meter) -> Result<Rc<[Self]>, String> {
        let elements: Rc<[Self]> = match self {
            Self::List(items) => return Ok(items.clone()),
            Self::Map(entries) => entries.iter().map(|(key, _)| key.clone()).collect(),
            Self::Domains(table) => {
                let mut domains: Vec<_> = table.names(device).into_iter().map(|name| name.domain.clone()).collect();
                domains.sort();
                domains.dedup();
                domains.into_iter().map(Self::Text).collect()
            }
            Self::Domain(table, domain) => {
                let names = table.names(device).into_iter().filter(|name| name.domain == *domain);
                names.map(|name| Self::Text(name.id.clone())).collect()
            }
            _ => return Err(format!("a {} has no elements", self.type_name())),
        };
        meter.charge(elements.len())?;
        Ok(elements)
    }

    pub fn is_in(&self, items: &[Self], meter: &mut Meter) -> Result<bool, String> {
        for item in items {
            if self.equals(item, meter)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Values of different types differ, except for numbers.
    pub fn equals(&self, other: &Self, meter: &mut Meter) -> Result<bool, String> {
        meter.charge(1)?;
        match (self, other) {
            (Self::Null, Self::Null) | (Self::Optional(None), Self::Optional(None)) => Ok(true),
            (Self::Optional(Some(one)), Self::Optional(Some(other))) => one.equals(other, meter),
            (Self::Quantity(one), Self::Quantity(other)) => Ok(one == other),
            (Self::Semver(one), Self::Semver(other)) => Ok(one.cmp_precedence(other).is_eq()),
            (Self::List(one), Self::List(other)) if one.len() == other.len() => {
                for (one, other) in one.iter().zip(other.iter()) {
                    if !one.equals(other, meter)? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            // Kubernetes' own types fail where CEL's would say false.
            (Self::Quantity(_) | Self::Semver(_), _) => {
                Err(format!("a {} cannot be compared with a {}", self.type_name(), other.type_name()))
            }
            _ if self.type_name() == "map" && other.type_name() == "map" => Err("berth cannot compare maps".into()),
            _ => Ok(self.order(other).is_some_and(Ordering::is_eq)),
        }
    }

    /// For the types that `<` takes.
    pub fn order(&self, other: &Self) -> Option<Ordering> {
        let whole = |value: &Self| match *value {
            Self::Int(number) => Some(i128::from(number)),
            Self::Uint(number) => Some(i128::from(number)),
            _ => None,
        };
        let real =
            |value: &Self| if let Self::Double(number) = *value { Some(number) } else { Some(whole(value)? as f64) };
        match (self, other) {
            (Self::Text(one), Self::Text(other)) => Some(one.cmp(other)),
            (Self::Bool(one), Self::Bool(other)) => Some(one.cmp(other)),
            (Self::Double(_), _) | (_, Self::Double(_)) => real(self)?.partial_cmp(&real(other)?),
            _ => Some(whole(self)?.cmp(&whole(other)?)),
        }
    }
}
