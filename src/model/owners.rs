//! The walk from an object up through its controlling owners.
