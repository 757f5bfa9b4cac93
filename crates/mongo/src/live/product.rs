//! Recognises the services that speak MongoDB's protocol and are not MongoDB.
//!
//! A read resumes by `min` and `max` on the `_id` index, and a follower needs MongoDB's cluster times and resume
//! tokens. These services promise neither, and a read that skipped documents would not say so.

use bson::{Bson, Document};

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compatible {
    DocumentDb,
    CosmosDb,
}

const DOMAINS: [(&str, Compatible); 6] = [
    (".docdb.amazonaws.com", Compatible::DocumentDb),
    (".docdb-elastic.amazonaws.com", Compatible::DocumentDb),
    (".cosmos.azure.com", Compatible::CosmosDb),
    (".cosmos.azure.us", Compatible::CosmosDb),
    (".cosmos.azure.cn", Compatible::CosmosDb),
    (".documents.azure.com", Compatible::CosmosDb),
];

impl Compatible {
    /// By a host name, with or without its port.
    pub fn at(address: &str) -> Option<Self> {
        let host = address.split(':').next()?.trim_end_matches('.').to_ascii_lowercase();
        let is_in = |domain: &str| host.ends_with(domain) || host.ends_with(&format!("{domain}.cn"));
        DOMAINS.iter().find(|(domain, _)| is_in(domain)).map(|(_, product)| *product)
    }

    /// By the members that a reply to `hello` names, which a tunnel or an alias does not hide.
    pub fn in_hello(hello: &Document) -> Option<Self> {
        let members = hello.get_array("hosts").into_iter().flatten().chain(hello.get("me"));
        members.filter_map(Bson::as_str).find_map(Self::at)
    }

    pub fn refusal(self, server: &str) -> Error {
        let name = match self {
            Self::DocumentDb => "Amazon DocumentDB",
            Self::CosmosDb => "Azure Cosmos DB",
        };
        let problem = format!(
            "this is {name}, whose cursors and change streams differ from MongoDB's, so it can be neither read \
             nor followed directly; stop the application's writes, run `mongodump --uri URI --out dump`, and \
             migrate the folder `dump`"
        );
        Error::at(server, problem)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_is_known_by_its_domain() {
        for (address, product) in [
            ("shop.cluster-c1.us-east-1.docdb.amazonaws.com:27017", Some(Compatible::DocumentDb)),
            ("shop.cluster-c1.cn-north-1.docdb.amazonaws.com.cn", Some(Compatible::DocumentDb)),
            ("shop-1.eu-west-1.DocDB-Elastic.amazonaws.com.", Some(Compatible::DocumentDb)),
            ("shop.mongo.cosmos.azure.com:10255", Some(Compatible::CosmosDb)),
            ("shop.mongocluster.cosmos.azure.com", Some(Compatible::CosmosDb)),
            ("docdb.compute.amazonaws.com", None),
            ("shop.cosmos.azure.com.example", None),
            ("[::1]:27017", None),
        ] {
            assert_eq!(Compatible::at(address), product, "{address}");
        }
    }
}
