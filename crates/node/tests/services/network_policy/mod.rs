//! NetworkPolicy, tried with real connections between network namespaces.

mod agent;
mod evaluator;
mod lab;
mod paths;
mod random;
