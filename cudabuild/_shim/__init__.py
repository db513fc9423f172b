"""The compiler shim. Each toolkit view holds a copy, so it imports only the standard library."""
