"""What calls will need, which of them may start, and what is stored between them."""
