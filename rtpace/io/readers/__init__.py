"""Outside logs. Each format yields blocks of named columns, and one path turns those into checked transitions."""
