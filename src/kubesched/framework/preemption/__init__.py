"""Makes room for a pod by evicting others. `Preemptor` is the plugin to subclass."""
