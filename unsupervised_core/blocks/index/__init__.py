"""The sharded neighbour index: built and searched by tasks, kept in memory or in a store."""
