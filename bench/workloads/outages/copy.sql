-- Load t with COPY, which logs a page of rows in one record.
COPY (TABLE source) TO STDOUT \g source.copy
\copy t FROM source.copy
