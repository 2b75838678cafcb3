//! What `SHOW CLUSTERS` says of one.

use weir_core::Options;
use weir_sql::{ClusterType, DEFAULT_CLUSTER, Kind};

use super::{Ballista, Size, name_of};
use crate::catalog::Catalog;
use crate::listings::Properties;
use crate::{Project, owner};

impl Project {
    pub(crate) fn describe_cluster(
        &self,
        catalog: &Catalog,
        (name, kind, options): (&str, ClusterType, &Options),
        all: &mut Properties,
    ) {
        all.add("type", kind.name());
        if options.find("threads").is_none() {
            Size::parse(kind, options).iter().for_each(|size| all.add("threads", size.threads));
        }
        let key = name.to_lowercase();
        all.add("flows", catalog.all(Kind::Flow).filter(|flow| name_of(flow) == key).count());
        let ballista = Ballista { name: name.into(), options: options.clone() };
        let executors = (kind == ClusterType::Ballista).then(|| ballista.connect()?.executors());
        if let Some(Ok(executors)) = &executors {
            all.add("executors", executors.len());
            all.add("executor_threads", executors.iter().map(|it| it.threads).sum::<usize>());
        }
        let is_here = self.link.is_some() && self.cluster.as_ref().is_none_or(|own| *own == key);
        let (health, error) = match executors {
            Some(Err(error)) => ("UNREACHABLE", Some(error)),
            Some(Ok(executors)) if executors.is_empty() => ("NO_EXECUTORS", None),
            _ if is_here => ("HEALTHY", None),
            _ => match owner::is_present(self, &key) {
                Ok(true) => ("HEALTHY", None),
                absent => ("NO_PROCESS", absent.err()),
            },
        };
        all.add("health", health);
        error.iter().for_each(|error| all.add("error", error));
    }

    pub(crate) fn describe_default_cluster(&self, catalog: &Catalog) -> Properties {
        let mut all = Properties::default();
        all.add("name", DEFAULT_CLUSTER);
        self.describe_cluster(catalog, (DEFAULT_CLUSTER, ClusterType::Local, &Options::default()), &mut all);
        all.add_users(catalog.all(Kind::Flow).filter(|flow| name_of(flow) == DEFAULT_CLUSTER));
        all
    }
}
