//! What the webhooks need to know about queues, flavors and namespaces.
